import { randomBytes } from "node:crypto";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { batches } from "../store/batches.ts";
import { topics } from "../store/bus.ts";
import type { Db, NewEvent, Tx } from "../store/transaction.ts";
import type { MemberRow, RolloutRow, RolloutSettings } from "./tables.ts";

/** Whatever a node says can move a rollout on, so the leader and those who watch listen to the whole fleet. */
export const ROLLOUTS_TOPIC = topics.fleet;

/** The `stack` of a rollout that upgrades the agents. No stack can have this name. */
export const AGENT = "the agent";
const ENDED_KEPT_PER_STACK = 50;

export async function insertRollout(
  tx: Tx,
  given: Pick<RolloutRow, "env_id" | "stack" | "kind" | "sha" | "actor">,
  settings: RolloutSettings,
): Promise<RolloutRow> {
  const rollout: RolloutRow = {
    ...given,
    id: `ro-${randomBytes(5).toString("hex")}`,
    generation: 0,
    settings: JSON.stringify(settings),
    phase: given.kind === "waves" ? "running" : "committed",
    stage: "install",
    step: 0,
    since: null,
    deadline_at: null,
    paused_at: null,
    detail: "",
    outcome: null,
    head_sequence: 0,
    head_digest: "",
    created_at: tx.now,
    ended_at: null,
  };
  await tx.db.insertInto("rollouts").values(rollout).execute();
  return rollout;
}

export async function forgetOld(tx: Tx, { env_id, stack }: RolloutRow): Promise<void> {
  const all = await tx.db
    .selectFrom("rollouts")
    .select("id")
    .where((eb) => eb.and({ env_id, stack }))
    .where("ended_at", "is not", null)
    .orderBy("generation", "desc")
    .orderBy("created_at", "desc")
    .execute();
  for (const { id } of all.slice(ENDED_KEPT_PER_STACK)) {
    await tx.db.deleteFrom("rollout_appends").where("rollout_id", "=", id).execute();
    await tx.db.deleteFrom("rollout_members").where("rollout_id", "=", id).execute();
    await tx.db.deleteFrom("rollouts").where("id", "=", id).execute();
  }
}

/** With `envId`, a rollout of another environment is as good as none. */
export async function requireRollout(db: Db, id: string, envId?: string): Promise<RolloutRow> {
  const rollout = await db.selectFrom("rollouts").selectAll().where("id", "=", id).executeTakeFirst();
  if (rollout && (envId === undefined || rollout.env_id === envId)) return rollout;
  throw new Failure("NOT_FOUND", `There is no rollout ${id.slice(0, 100)}.`, { remedy: "See `tugd rollout list`." });
}

/** The stack's one rollout that has not ended. */
export function openRollout(db: Db, envId: string, stack: string): Promise<RolloutRow | undefined> {
  return db
    .selectFrom("rollouts")
    .selectAll()
    .where("env_id", "=", envId)
    .where("stack", "=", stack)
    .where("ended_at", "is", null)
    .executeTakeFirst();
}

export function settingsOf(rollout: RolloutRow): RolloutSettings {
  return JSON.parse(rollout.settings);
}

export function openRollouts(db: Db): Promise<RolloutRow[]> {
  return db.selectFrom("rollouts").selectAll().where("ended_at", "is", null).execute();
}

export function newMember(rollout: RolloutRow, nodeId: string): MemberRow {
  return {
    rollout_id: rollout.id,
    node_id: nodeId,
    wave: 0,
    witness: 0,
    sha: null,
    generation: null,
    prior_sha: null,
    prior_release_id: null,
    earlier: null,
    return_generation: null,
    boot_id: null,
    runtime_id: null,
    heard_sequence: 0,
    upgrade: null,
  };
}

/** Stores what differs, and brings `rollout` up to date for the rest of the transaction. */
export async function amend(tx: Tx, rollout: RolloutRow, changes: Partial<RolloutRow>): Promise<void> {
  if (Object.entries(changes).every(([key, value]) => rollout[key as keyof RolloutRow] === value)) return;
  await tx.db.updateTable("rollouts").set(changes).where("id", "=", rollout.id).execute();
  Object.assign(rollout, changes);
  tx.wake(ROLLOUTS_TOPIC);
}

export async function amendMember(
  tx: Tx,
  rollout: Pick<RolloutRow, "id">,
  nodeId: string,
  changes: Partial<MemberRow>,
): Promise<void> {
  await tx.db
    .updateTable("rollout_members")
    .set(changes)
    .where("rollout_id", "=", rollout.id)
    .where("node_id", "=", nodeId)
    .execute();
}

/** Writes whole rows, new or not, in few statements. */
export async function saveMembers(tx: Tx, rollout: RolloutRow, members: readonly MemberRow[]): Promise<void> {
  for (const batch of batches(members)) {
    const nodeIds = batch.map((member) => member.node_id);
    await tx.db
      .deleteFrom("rollout_members")
      .where("rollout_id", "=", rollout.id)
      .where("node_id", "in", nodeIds)
      .execute();
    await tx.db.insertInto("rollout_members").values(batch).execute();
  }
}

export function wakeNodes(tx: Tx, nodeIds: readonly string[]): void {
  for (const nodeId of nodeIds) tx.wake(topics.node(nodeId));
}

export function announce(tx: Tx, rollout: RolloutRow, event: Omit<NewEvent, "envId" | "stack">): void {
  const stack = rollout.stack === AGENT ? null : rollout.stack;
  tx.event({ ...event, envId: rollout.env_id, stack, detail: `Rollout ${rollout.id}: ${event.detail}` });
  tx.wake(ROLLOUTS_TOPIC);
}

/** The next wave has been admitted. */
export async function noteWave(tx: Tx, rollout: RolloutRow, nodeIds: readonly string[]): Promise<void> {
  const step = rollout.step + 1;
  const detail = `Wave ${step} began, on ${listNodes(nodeIds) || "no node"}.`;
  await amend(tx, rollout, { step, since: null, stage: "install", detail });
  announce(tx, rollout, { actor: "hub", kind: "rollout.advanced", detail });
}

const NAMES_SHOWN = 20;

export function listNodes(nodeIds: readonly string[]): string {
  return someOf(nodeIds.toSorted(), NAMES_SHOWN);
}
