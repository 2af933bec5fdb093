// What a move in the stack's spec needs before it begins, and how far it has come. Placed and other stacks share this.
import { randomUUID } from "node:crypto";
import { Failure } from "../../core/failure.ts";
import { isOpen, MOVES_FEATURE, type MoveProgress } from "../../protocol/move.ts";
import type { NodeState } from "../reconcile/desired.ts";
import { type Move, statusIn } from "../reconcile/move.ts";
import { revisionToCarry } from "../reconcile/nodes.ts";
import { readStack, type Stack } from "../reconcile/stack.ts";
import { supportsOf } from "../status/agent-features.ts";
import { sentence } from "../status/record-status.ts";
import { attemptAt, hasEnded, readStatus, type StatusRecord } from "../status/status.ts";
import { findNode } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";

type Wanted = Pick<Move, "from" | "to" | "data">;

/** The move, or else why it cannot begin now. */
export async function newMove(tx: Tx, stack: Stack, { from, to, data }: Wanted): Promise<Move | Failure> {
  const obstacle =
    (await obstacleOfNode(tx.db, stack, from)) ??
    (await obstacleOfNode(tx.db, stack, to)) ??
    obstacleOfStack(stack, from, to);
  if (obstacle) return obstacle;
  const revision = await revisionToCarry(tx, stack, [from]);
  if (revision) return { id: randomUUID(), from, to, data, revision, phase: "preparing", since: tx.now };
  return conflict(`The hub has no bundle of what node ${from} runs.`, `Publish ${stack.name} first.`);
}

function conflict(fact: string, remedy: string): Failure {
  return new Failure("CONFLICT", fact, { remedy });
}

async function obstacleOfNode(db: Db, { name, envId, nodes }: Stack, id: string): Promise<Failure | undefined> {
  const row = await findNode(db, id);
  const remedy = `See \`tugd node list --env ${envId}\`.`;
  if (row?.env_id !== envId) return new Failure("NOT_FOUND", `${envId} has no node ${id}.`, { remedy });
  const away =
    row.revoked_at !== null
      ? "is revoked"
      : row.enrolled_at === null
        ? "has never checked in"
        : row.offline_at !== null && "is offline";
  if (away) return new Failure("NODE_UNAVAILABLE", `Node ${id} ${away}.`, { remedy });
  if (!supportsOf(row.host).includes(MOVES_FEATURE)) {
    const fact = `The agent on node ${id} (version ${row.agent_version}) takes no part in moves.`;
    return new Failure("AGENT_TOO_OLD", fact, { remedy: "Upgrade tugd there." });
  }
  const { paused, released } = nodes.find((node) => node.id === id)?.status ?? {};
  if (released) return conflict(`${name} was handed back on node ${id}.`, `Run \`tugd adopt ${name}\` there.`);
  if (!paused) return undefined;
  return conflict(`${name} is paused on node ${id}.`, `Run \`tugd resume ${name} --env ${envId} --node ${id}\`.`);
}

function obstacleOfStack({ name, envId, spec, nodes }: Stack, from: string, to: string): Failure | undefined {
  const [old, next] = [from, to].map((id) => nodes.find((node) => node.id === id));
  if (spec.rollout) return conflict(`A rollout of ${name} is under way.`, "Wait for it, or abort it.");
  if (!old?.spec?.sha) {
    // The new node then has the only copy that runs, which nobody should be told to take down.
    if (next?.spec?.sha)
      return conflict(`${name} is on node ${to}, and not on ${from}.`, "--from names the node that runs it now.");
    const remedy = `If it is down there, run \`tugd up ${name} --env ${envId} --node ${from}\` first.`;
    return conflict(`The hub has not given ${name} to node ${from}.`, remedy);
  }
  if (next?.spec?.sha || next?.status.running)
    return conflict(`Node ${to} has ${name} already.`, `Run \`tugd down ${name} --env ${envId} --node ${to}\` first.`);
  if (hasEnded(attemptAt(old.spec, old.status)) && old.status.running) return undefined;
  const remedy = `Let its deploy finish: see \`tugd fleet --env ${envId} --stack ${name}\`.`;
  return conflict(`Node ${from} does not run what it was last given of ${name}.`, remedy);
}

/** A stack with only the two nodes of its last move. */
export async function viewMoving(db: Db, envId: string, name: string): Promise<Stack> {
  const { move } = (await readStack(db, envId, name, [])).spec;
  return readStack(db, envId, name, move ? [move.from, move.to] : []);
}

/** `waiting` is what the plan has against the next phase. */
export function progressOf({ name: service, nodes }: Stack, move: Move, waiting = ""): MoveProgress {
  const [from, to] = [move.from, move.to].map((id) => nodes.find((node) => node.id === id));
  const at = (phase: MoveProgress["phase"], detail: string): MoveProgress => ({ service, to: move.to, phase, detail });
  if (move.phase === "ended") return at("failed", `It stays on node ${move.from}. ${move.note}`);
  const start = startOf(service, to);
  if (!isOpen(move)) return arrivalOf(service, move.to, start, statusIn(move, to)?.note);

  const working = start?.attempt?.step === "data" && start.attempt.state === "working" && start.attempt.detail;
  const own = statusIn(move, to);
  const held = holdOn(move.from, service, from?.status) ?? start?.waiting;
  const detail = waiting || held || working || (own?.state !== "received" && own?.note) || "";
  if (move.phase === "preparing") return at("pulling", detail);
  return { ...at(move.phase === "copying" ? "pulled" : "draining", detail), copying: move.data };
}

export interface Start {
  readonly attempt: ReturnType<typeof attemptAt>;
  /** What holds it back for now. */
  readonly waiting: string | undefined;
}

/** Once the new node may start, a move's progress is that of its deploy. */
export function arrivalOf(service: string, to: string, start: Start | undefined, note = ""): MoveProgress {
  const at = (phase: MoveProgress["phase"], detail: string): MoveProgress => ({ service, to, phase, detail });
  if (!start) return at("done", `The hub has nothing to start on node ${to}: publish ${service}, or apply it there.`);
  if (start.attempt?.state === "succeeded") return at("done", `It is healthy on node ${to}. ${note}`.trim());
  if (start.attempt?.state !== "failed") return at("starting", start.waiting ?? "");
  return at("failed", `It now belongs to node ${to}, where it failed: ${start.attempt.detail}`);
}

/** How far a node has come with a stack that it is to run. */
export async function startOn(db: Db, env_id: string, stack: string, id: string): Promise<Start | undefined> {
  const row = await db
    .selectFrom("node_specs as a")
    .leftJoin("node_stacks as o", (join) => join.onRef("o.node_id", "=", "a.node_id").onRef("o.stack", "=", "a.stack"))
    .select(["sha", "generation", "status"])
    .where((eb) => eb.and({ "a.env_id": env_id, "a.node_id": id, "a.stack": stack }))
    .executeTakeFirst();
  return row && startOf(stack, { id, spec: row, status: readStatus(row.status) });
}

type Starter = Pick<NodeState, "id" | "status"> & { readonly spec: Parameters<typeof attemptAt>[0] | undefined };

function startOf(stack: string, node: Starter | undefined): Start | undefined {
  if (!node?.spec?.sha) return undefined;
  const attempt = attemptAt(node.spec, node.status);
  const delay = attempt?.state === "waiting" ? sentence({ ...attempt, sha: null }) : undefined;
  return { attempt, waiting: holdOn(node.id, stack, node.status) ?? delay };
}

/** A pause outlasts the stack's eviction, so it can meet a move back. */
function holdOn(node: string, stack: string, status: StatusRecord | undefined): string | undefined {
  if (status?.released) return `It was handed back on node ${node}: run \`tugd adopt ${stack}\` there.`;
  return status?.paused ? `It is paused on node ${node}: run \`tugd resume ${stack}\` there.` : undefined;
}
