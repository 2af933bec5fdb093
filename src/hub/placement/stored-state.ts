import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { own } from "../../protocol/placement/ownership.ts";
import type { Deployment } from "../../protocol/placement/plan.ts";
import { type Hub, perHub } from "../hub.ts";
import { envLock } from "../stacks/lookup.ts";
import { topics } from "../store/bus.ts";
import { prepared } from "../store/prepared.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { followPlan } from "./follow.ts";
import { EMPTY_LEDGER, type Ledger, type Move, moveOf, type Reservation } from "./rules/state.ts";

export const placementTopics = {
  /** A question, or a change of plan, for this node's placement poll. */
  poll: (nodeId: string): string => `placement-poll:${nodeId}`,
  answers: (inspection: string): string => `placement-answers:${inspection}`,
  moves: "placement-moves",
  members: "placement-members",
} as const;

export async function readLedger(db: Db, envId: string): Promise<Ledger> {
  const row = await db.selectFrom("placement_ledgers").selectAll().where("env_id", "=", envId).executeTakeFirst();
  if (!row) return EMPTY_LEDGER;
  if (sha256(row.ledger) === row.digest) return JSON.parse(row.ledger);
  throw new Failure("AUTHORITY_DAMAGED", `The placement data of ${envId} is damaged, so nothing is started there.`, {
    remedy: "Restore the hub from a backup.",
  });
}

const digestOf = prepared((db, envId: string) =>
  db.selectFrom("placement_ledgers").select("digest").where("env_id", "=", envId),
);
const cacheOf = perHub(() => new Map<string, { digest: string; ledger: Ledger }>());

/** `readLedger` for every check-in and poll: as fresh, but it parses only what has changed. */
export async function currentLedger(hub: Hub, envId: string): Promise<Ledger> {
  const [row] = await digestOf(hub, envId);
  if (!row) return EMPTY_LEDGER;
  const cached = cacheOf(hub).get(envId);
  if (cached?.digest === row.digest) return cached.ledger;
  const ledger = await readLedger(hub.db, envId);
  // Not the digest above: the ledger may have changed in between, and may change back.
  cacheOf(hub).set(envId, { digest: sha256(JSON.stringify(ledger)), ledger });
  return ledger;
}

/** Changes the ledger under the environment's lock, which orders every reservation, save and fence on every hub. */
export async function updateLedger(
  tx: Tx,
  envId: string,
  change: (ledger: Ledger) => Ledger | Promise<Ledger>,
  actor = "hub",
): Promise<Ledger> {
  await tx.lock(envLock(envId));
  const before = await readLedger(tx.db, envId);
  const after = await change(before);
  if (after === before) return after;
  const ledger = JSON.stringify(after);
  const row = { ledger, digest: sha256(ledger), moving: Number(after.moves.some(({ phase }) => phase !== "failed")) };
  await tx.db
    .insertInto("placement_ledgers")
    .values({ env_id: envId, ...row })
    .onConflict((conflict) => conflict.column("env_id").doUpdateSet(row))
    .execute();
  await followPlan(tx, { envId, actor }, before, after);
  if (after.plan !== before.plan || phasesOf(after) !== phasesOf(before)) await wakeNodes(tx, envId);
  return after;
}

export function changeLedger(
  hub: Hub,
  envId: string,
  change: (ledger: Ledger, tx: Tx) => Ledger | Promise<Ledger>,
  actor?: string,
): Promise<Ledger> {
  return hub.write(envLock(envId), (tx) => updateLedger(tx, envId, (ledger) => change(ledger, tx), actor));
}

function phasesOf({ moves }: Ledger): string {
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
  const ledger = await readLedger(db, envId);
  return {
    revision: ledger.plan.revision,
    deployment: own(ledger.plan.deployments, stack),
    reservations: ledger.reservations.filter(({ service }) => service === stack),
    move: moveOf(ledger, stack),
  };
}
