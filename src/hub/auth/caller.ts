import { type RawBuilder, type SqlBool, sql } from "kysely";
import { attempt } from "../../core/attempt.ts";
import { Failure } from "../../core/failure.ts";
import type { Join } from "../../protocol/join.ts";
import type { Role } from "../../protocol/operator.ts";
import { rightsInWords } from "../../protocol/rights.ts";
import type { Access, Contract } from "../../protocol/routes/contract.ts";
import type { Rights } from "../../protocol/sign-in.ts";
import type { Db } from "../store/transaction.ts";
import { byEnvs, byStacks, byStrength, hasRole } from "./rights.ts";

/** A token, or a person with the one of their rights that this request runs with. */
export interface OperatorCaller extends Rights {
  readonly kind: "operator";
  readonly name: string;
  /** A person's, with all their rights. */
  readonly session?: { readonly id: string; readonly rights: readonly Rights[] };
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

export function inScope(caller: Rights, envId?: string | null, stack?: string | null): boolean {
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

type Params = Readonly<Record<string, string | undefined>>;

export function authorise(caller: Caller, access: Access, params: Params): void {
  if (caller.kind === "operator" && access.role) {
    if (!hasRole(caller, access.role)) {
      const fact = `This needs the role ${access.role}; the token ${caller.name} has the role ${caller.role}.`;
      throw forbidden(caller, fact, access.role);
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

/**
 * As whom to try a request, in turn, until one is not forbidden: a token as itself, and a person with each of their
 * rights that the route admits. Throws if there is none.
 */
export function callersFor(caller: Caller, { access, stream }: Contract, params: Params): Caller[] {
  if (caller.kind !== "operator" || !caller.session || !access.role) {
    authorise(caller, access, params);
    return [caller];
  }
  const admitted = everyCaller(caller).filter((one) => {
    return attempt(() => {
      authorise(one, access, params);
      return true;
    });
  });
  if (admitted.length === 0) throw forbidden(caller, "", access.role);
  // The widest sees most, and what it publishes is not held to one stack. A stream is refused too late for a second try.
  const isOnlyTry = stream && params.stack;
  return admitted.sort(
    (a, b) => (isOnlyTry && byStrength(a, b)) || byStacks(a, b) || (!params.env && byEnvs(a, b)) || byStrength(a, b),
  );
}

/** The caller with each of their rights. */
export function everyCaller(caller: OperatorCaller): OperatorCaller[] {
  return caller.session?.rights.map((rights) => ({ ...caller, ...rights })) ?? [caller];
}

export function rightsOf({ session, role, envs, stacks, privileged }: OperatorCaller): readonly Rights[] {
  return session?.rights ?? [{ role, envs, stacks, privileged }];
}

export function isHubAdmin(caller: OperatorCaller): boolean {
  return rightsOf(caller).some(({ role, envs, stacks }) => role === "admin" && envs.length + stacks.length === 0);
}

/** For a list across environments, which shows a person what any of their rights would. It allows no change. */
export function sees(caller: OperatorCaller, envId: string, stack?: string | null): boolean {
  return caller.session
    ? caller.session.rights.some((one) => inScope(one, envId, stack))
    : inScope(caller, envId, stack);
}

/** The caller with the rights that see most of this environment. */
export function viewerIn(caller: OperatorCaller, envId: string): OperatorCaller | undefined {
  return everyCaller(caller)
    .filter((one) => inScope(one, envId))
    .sort(byStacks)[0];
}

/** `sees`, for a table with `env_id` and `stack`. A row that names none is only for rights without that limit. */
export function seenRows(rights: readonly Pick<Rights, "envs" | "stacks">[]): RawBuilder<SqlBool> {
  const within = (column: string, names: readonly string[]) =>
    names.length > 0 ? sql`${sql.ref(column)} in (${sql.join(names)})` : sql`true`;
  const each = rights.map(({ envs, stacks }) => sql`(${within("env_id", envs)} and ${within("stack", stacks)})`);
  return sql<SqlBool>`(${sql.join(each, sql` or `)})`;
}

/** How a sentence names the caller. */
export function whoIs({ name, session }: OperatorCaller, article: "the" | "The" = "the"): string {
  return session ? name : `${article} token ${name}`;
}

function limited(caller: OperatorCaller, what: string, names: readonly string[]): Failure {
  return forbidden(caller, `The token ${caller.name} is limited to these ${what}: ${names.join(", ")}.`);
}

function forbidden({ name, session }: OperatorCaller, ofToken: string, role?: Role): Failure {
  if (!session)
    return new Failure("FORBIDDEN", ofToken, {
      remedy: "Use another token; an admin makes one with `tugd token create`.",
    });
  const lack = role ? `This needs the role ${role} for all that it reaches.` : "This reaches further than you may.";
  return new Failure("FORBIDDEN", `${lack} ${name} is ${session.rights.map(rightsInWords).join("; ")}.`, {
    remedy: "An admin gives a group more with `tugd sign-in allow`.",
  });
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

/** `sees`, for nodes. */
export async function seenNodes(
  db: Db,
  caller: OperatorCaller,
): Promise<(node: { readonly node_id: string; readonly env_id: string }) => boolean> {
  const all = await Promise.all(everyCaller(caller).map(async (one) => ({ one, has: await nodeFilter(db, one) })));
  return ({ node_id, env_id }) => all.some(({ one, has }) => inScope(one, env_id) && has(node_id));
}
