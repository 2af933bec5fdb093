import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { own } from "../../protocol/placement/ownership.ts";
import type { Deployment } from "../../protocol/placement/plan.ts";
import { type Hub, perHub } from "../hub.ts";
import { topics } from "../store/bus.ts";
import { envLock } from "../store/lookup.ts";
import { prepared } from "../store/prepared.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { followPlan } from "./follow.ts";
import { type Move, moveOf, NOTHING_PLACED, type PlacementState, type Reservation } from "./rules/state.ts";

export const placementTopics = {
  /** A question, or a change of plan, for this node's placement poll. */
  poll: (nodeId: string): string => `placement-poll:${nodeId}`,
  answers: (inspection: string): string => `placement-answers:${inspection}`,
  moves: "placement-moves",
  members: "placement-members",
} as const;

export async function readPlacement(db: Db, envId: string): Promise<PlacementState> {
  const row = await db.selectFrom("placement_ledgers").selectAll().where("env_id", "=", envId).executeTakeFirst();
  if (!row) return NOTHING_PLACED;
  if (sha256(row.ledger) === row.digest) return JSON.parse(row.ledger);
  throw new Failure("AUTHORITY_DAMAGED", `The placement data of ${envId} is damaged, so nothing is started there.`, {
    remedy: "Restore the hub from a backup.",
  });
}

const digestOf = prepared((db, envId: string) =>
  db.selectFrom("placement_ledgers").select("digest").where("env_id", "=", envId),
);
const cacheOf = perHub(() => new Map<string, { digest: string; stored: PlacementState }>());

/** `readPlacement` for every poll: as fresh, but it parses only what has changed. */
export async function currentPlacement(hub: Hub, envId: string): Promise<PlacementState> {
  const [row] = await digestOf(hub, envId);
  return row ? placementWith(hub, envId, row.digest) : NOTHING_PLACED;
}

/** For a caller that has just read the digest along with something else. */
export async function placementWith(hub: Hub, envId: string, digest: string): Promise<PlacementState> {
  const cached = cacheOf(hub).get(envId);
  if (cached?.digest === digest) return cached.stored;
  const stored = await readPlacement(hub.db, envId);
  // Not the digest above: the placement state may have changed in between, and may change back.
  cacheOf(hub).set(envId, { digest: sha256(JSON.stringify(stored)), stored });
  return stored;
}

/** Changes the placement state under the environment's lock, which orders every reservation, save and fence on every hub. */
export async function updatePlacement(
  tx: Tx,
  envId: string,
  change: (stored: PlacementState) => PlacementState | Promise<PlacementState>,
  actor = "hub",
): Promise<PlacementState> {
  await tx.lock(envLock(envId));
  const before = await readPlacement(tx.db, envId);
  const after = await change(before);
  if (after === before) return after;
  const stored = JSON.stringify(after);
  const row = {
    ledger: stored,
    digest: sha256(stored),
    moving: Number(after.moves.some(({ phase }) => phase !== "failed")),
  };
  await tx.db
    .insertInto("placement_ledgers")
    .values({ env_id: envId, ...row })
    .onConflict((conflict) => conflict.column("env_id").doUpdateSet(row))
    .execute();
  await followPlan(tx, { envId, actor }, before, after);
  if (after.plan !== before.plan || phasesOf(after) !== phasesOf(before)) await wakeNodes(tx, envId);
  return after;
}

export function changePlacement(
  hub: Hub,
  envId: string,
  change: (stored: PlacementState, tx: Tx) => PlacementState | Promise<PlacementState>,
  actor?: string,
): Promise<PlacementState> {
  return hub.write(envLock(envId), (tx) => updatePlacement(tx, envId, (stored) => change(stored, tx), actor));
}

function phasesOf({ moves }: PlacementState): string {
  return moves.map(({ service, phase }) => `${service} ${phase}`).join();
}

async function wakeNodes(tx: Tx, envId: string): Promise<void> {
  for (const { node_id } of await tx.db.selectFrom("nodes").select("node_id").where("env_id", "=", envId).execute()) {
    tx.wake(topics.node(node_id));
    tx.wake(placementTopics.poll(node_id));
  }
  tx.wake(placementTopics.moves);
  tx.wake(topics.fleet);
}

export interface StackPlacement {
  readonly revision: number;
  /** Absent when the stack is not placed. */
  readonly deployment: Deployment | undefined;
  readonly reservations: readonly Reservation[];
  /** A move, with its drain, that is under way. */
  readonly move: Move | undefined;
}

/** A stack's placement and the work on it. It cannot change while the caller's transaction holds `envLock`. */
export async function placementOf(db: Db, envId: string, stack: string): Promise<StackPlacement> {
  const stored = await readPlacement(db, envId);
  return {
    revision: stored.plan.revision,
    deployment: own(stored.plan.deployments, stack),
    reservations: stored.reservations.filter(({ service }) => service === stack),
    move: moveOf(stored, stack),
  };
}
