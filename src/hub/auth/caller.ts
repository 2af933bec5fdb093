import { Failure } from "../../core/failure.ts";
import type { Join } from "../../protocol/join.ts";
import { ROLES, type Role } from "../../protocol/operator.ts";
import type { Access } from "../../protocol/routes/contract.ts";
import type { Db } from "../store/transaction.ts";

export interface OperatorCaller {
  readonly kind: "operator";
  readonly name: string;
  readonly role: Role;
  /** An empty list sets no limit. */
  readonly envs: readonly string[];
  readonly stacks: readonly string[];
  /** May deploy bundles that have `allow_privileged`. */
  readonly privileged: boolean;
}

/** Holds a vault token. */
export interface NodeCaller {
  readonly kind: "node";
  readonly nodeId: string;
  readonly envId: string;
}

/** Holds a placement token: a node's own, or, with nulls, the one that other agents share. */
export interface PlacementCaller {
  readonly kind: "placement";
  readonly nodeId: string | null;
  readonly envId: string | null;
}

/** Holds a join string whose grant is the node's newest. */
export interface JoinCaller {
  readonly kind: "join";
  readonly nodeId: string;
  readonly envId: string;
  readonly join: Join;
}

export type Caller = OperatorCaller | NodeCaller | PlacementCaller | JoinCaller | { readonly kind: "anonymous" };

export type CallerOf<A extends Access> =
  | (A extends { open: true } ? { readonly kind: "anonymous" } : never)
  | (A extends { node: true } ? NodeCaller : never)
  | (A extends { placement: true } ? PlacementCaller : never)
  | (A extends { join: true } ? JoinCaller : never)
  | (A extends { role: Role } ? OperatorCaller : never);

/** The caller's name in the event log. */
export function actorOf(caller: Caller): string {
  if (caller.kind === "operator") return caller.name;
  return caller.kind !== "anonymous" && caller.nodeId ? `node:${caller.nodeId}` : caller.kind;
}

/** Whether the token is limited to stacks. */
export function isLimited(caller: OperatorCaller): boolean {
  return caller.stacks.length > 0;
}

export function inScope(caller: OperatorCaller, envId?: string | null, stack?: string | null): boolean {
  const within = (limit: readonly string[], name?: string | null): boolean =>
    !name || limit.length === 0 || limit.includes(name);
  return within(caller.envs, envId) && within(caller.stacks, stack);
}

/** For handlers that learn the environment or stack from somewhere other than the path. */
export function requireScope(caller: OperatorCaller, envId?: string | null, stack?: string | null): void {
  if (!inScope(caller, envId)) throw limited(caller, "environments", caller.envs);
  if (!inScope(caller, envId, stack)) throw limited(caller, "stacks", caller.stacks);
}

export function requireReach(caller: OperatorCaller, reach: Access["reach"]): void {
  if (reach && isLimited(caller)) throw limited(caller, "stacks", caller.stacks);
  if (reach === "hub" && caller.envs.length > 0) throw limited(caller, "environments", caller.envs);
}

export function authorise(caller: Caller, access: Access, params: Readonly<Record<string, string | undefined>>): void {
  if (caller.kind === "operator" && access.role) {
    if (ROLES.indexOf(caller.role) < ROLES.indexOf(access.role)) {
      throw forbidden(`This needs the role ${access.role}; the token ${caller.name} has the role ${caller.role}.`);
    }
    requireReach(caller, access.reach);
    requireScope(caller, params.env, params.stack);
  } else if (caller.kind !== "operator" && caller.kind !== "anonymous" && access[caller.kind]) {
    if (params.env && caller.envId && params.env !== caller.envId) {
      throw new Failure("FORBIDDEN", `This token belongs to the environment ${caller.envId}, not ${params.env}.`);
    }
  } else {
    throw new Failure("FORBIDDEN", `This route is not for ${caller.kind} tokens.`);
  }
}

function limited(caller: OperatorCaller, what: string, names: readonly string[]): Failure {
  return forbidden(`The token ${caller.name} is limited to these ${what}: ${names.join(", ")}.`);
}

function forbidden(fact: string): Failure {
  return new Failure("FORBIDDEN", fact, { remedy: "Use another token; an admin makes one with `tugd token create`." });
}

/** Tells the nodes that a token may see: if it is limited to stacks, those that are assigned one of them or have it. */
export async function nodeFilter(db: Db, caller: OperatorCaller): Promise<(nodeId: string) => boolean> {
  if (!isLimited(caller)) return () => true;
  const rows = await db
    .selectFrom("node_specs")
    .select("node_id")
    .where("stack", "in", caller.stacks)
    .union(db.selectFrom("node_stacks").select("node_id").where("stack", "in", caller.stacks))
    .execute();
  const visible = new Set(rows.map((row) => row.node_id));
  return (nodeId) => visible.has(nodeId);
}
