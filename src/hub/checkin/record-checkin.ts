import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { Checkin, StackStatus } from "../../protocol/checkin.ts";
import type { EventKind } from "../../protocol/events.ts";
import type { Hub } from "../hub.ts";
import type { AssignmentRow, NodeRow, NodeStackRow } from "../stacks/tables.ts";
import { topics } from "../store/bus.ts";
import { writeGrouped } from "../store/group-commit.ts";
import { storable } from "../store/storable.ts";
import type { NewEvent, Tx } from "../store/transaction.ts";
import { rememberingData, type StoredStatus } from "./had-data.ts";

const MAX_NAME_CHARS = 200;

/** The key that writers of what a node has said hold. */
export function observationLock(nodeId: string): string {
  return `observed:${nodeId}`;
}

export function refuseTooManyStacks(hub: Hub, count: number): void {
  const limit = hub.settings.limits.stacks_per_node;
  if (count <= limit) return;
  throw new Failure("TOO_LARGE", `A node may have at most ${limit} stacks.`, {
    remedy: "Remove some, or raise `stacks_per_node` with `tugd hub serve --limit`.",
  });
}

/** Stores a check-in if it says anything new, and tells whether it did. */
export async function recordCheckin(hub: Hub, node: NodeRow, checkin: Checkin): Promise<boolean> {
  refuseTooManyStacks(hub, checkin.stacks.length);
  const facts = {
    boot_id: storable(checkin.boot_id, MAX_NAME_CHARS),
    agent_version: storable(checkin.agent_version, MAX_NAME_CHARS),
    host: JSON.stringify({ ...checkin.host, free_bytes: undefined }),
  };
  const checkin_hash = sha256(JSON.stringify([facts, checkin.stacks]));
  if (checkin_hash === node.checkin_hash) return false;
  await writeGrouped(hub, observationLock(node.node_id), async (tx) => {
    await tx.db
      .updateTable("nodes")
      .set({ ...facts, checkin_hash, enrolled_at: node.enrolled_at ?? tx.now })
      .where("node_id", "=", node.node_id)
      .execute();
    if (node.enrolled_at === null) tx.event(eventBy(node, "node.enrolled", "Checked in for the first time."));
    else if (node.boot_id !== facts.boot_id) tx.event(eventBy(node, "node.rebooted", "Checked in after a reboot."));
    await recordStatuses(tx, node, checkin.stacks);
    tx.wake(topics.fleet);
  });
  return true;
}

export function eventBy(node: NodeRow, kind: EventKind, detail: string, stack?: string): NewEvent {
  return { actor: `node:${node.node_id}`, envId: node.env_id, nodeId: node.node_id, stack, kind, detail };
}

async function recordStatuses(tx: Tx, node: NodeRow, statuses: readonly StackStatus[]): Promise<void> {
  const rows = await tx.db.selectFrom("node_stacks").selectAll().where("node_id", "=", node.node_id).execute();
  const unlisted = new Map(rows.map((row) => [row.stack, row]));
  for (const status of new Map(statuses.map((listed) => [listed.name, listed])).values()) {
    const row = unlisted.get(status.name);
    unlisted.delete(status.name);
    if (row?.status !== JSON.stringify(status)) await recordStatus(tx, node, status, row);
  }
  for (const row of unlisted.values()) if (row.status !== null) await recordGone(tx, row);
}

async function recordStatus(tx: Tx, node: NodeRow, status: StackStatus, row: NodeStackRow | undefined): Promise<void> {
  const before: StoredStatus | undefined = row?.status ? JSON.parse(row.status) : undefined;
  const released = status.released
    ? (row?.released_generation ?? (await assignmentOf(tx, node.node_id, status.name))?.generation ?? 0)
    : null;
  // A report may be ahead of a check-in that repeats what it said before.
  const isNews = before ? before.applied_sha !== status.applied_sha : status.applied_sha !== null;
  const running_sha = isNews
    ? status.applied_sha && storable(status.applied_sha, MAX_NAME_CHARS)
    : (row?.running_sha ?? null);
  const remembers = before?.forgotten && (await assignmentOf(tx, node.node_id, status.name))?.sha;
  const stored = remembers ? rememberingData(before, status) : status;
  const columns = { status: JSON.stringify(stored), released_generation: released, running_sha };
  await tx.db
    .insertInto("node_stacks")
    .values({ node_id: node.node_id, stack: status.name, env_id: node.env_id, ...columns })
    .onConflict((conflict) => conflict.columns(["node_id", "stack"]).doUpdateSet(columns))
    .execute();
  for (const [kind, detail] of turnsBetween(before, status)) tx.event(eventBy(node, kind, detail, status.name));
  tx.wake(topics.stack(node.env_id, status.name));
}

async function recordGone(tx: Tx, { node_id, stack, env_id, status }: NodeStackRow): Promise<void> {
  const assignment = await assignmentOf(tx, node_id, stack);
  const remembered = assignment?.sha && status ? rememberingData(JSON.parse(status)) : undefined;
  const change =
    assignment === undefined
      ? tx.db.deleteFrom("node_stacks").where("node_id", "=", node_id).where("stack", "=", stack)
      : tx.db
          .updateTable("node_stacks")
          .set({ status: remembered ? JSON.stringify(remembered) : null, running_sha: null })
          .where("node_id", "=", node_id)
          .where("stack", "=", stack);
  await change.execute();
  // A published stack's history needs its reports. A node can make up other stacks without end.
  const published = tx.db.selectFrom("stacks").select("stack").where("env_id", "=", env_id);
  for (const table of ["reports", "applied_releases"] as const) {
    await tx.db
      .deleteFrom(table)
      .where((eb) => eb.and({ node_id, stack }))
      .where("stack", "not in", published)
      .execute();
  }
  tx.wake(topics.stack(env_id, stack));
}

function assignmentOf(
  tx: Tx,
  nodeId: string,
  stack: string,
): Promise<Pick<AssignmentRow, "generation" | "sha"> | undefined> {
  return tx.db
    .selectFrom("assignments")
    .select(["generation", "sha"])
    .where("node_id", "=", nodeId)
    .where("stack", "=", stack)
    .executeTakeFirst();
}

/** What was done on the node itself, as kinds and details of events. */
function* turnsBetween(before: StackStatus | undefined, now: StackStatus): Generator<[EventKind, string]> {
  if (now.paused && !before?.paused) yield ["stack.paused", "Paused on the node."];
  if (!now.paused && before?.paused) yield ["stack.resumed", "Resumed on the node."];
  const stopped = now.stopped?.filter((name) => !before?.stopped?.includes(name)) ?? [];
  if (stopped.length > 0)
    yield ["stack.stopped", `Someone stopped ${someOf(stopped)}, which has data and is left alone for an hour.`];
  const started = before?.stopped?.filter((name) =>
    now.containers?.some((one) => one.name === name && one.state === "running"),
  );
  if (started?.length) yield ["stack.started", `Running again: ${someOf(started)}.`];
  if (now.released && !before?.released) yield ["stack.released", "Handed back on the node."];
  if (now.secrets_pending?.length && !before?.secrets_pending?.length) {
    yield ["stack.secrets_pending", `Waiting for \`tugd refresh\`: ${now.secrets_pending.join(", ")}.`];
  }
}
