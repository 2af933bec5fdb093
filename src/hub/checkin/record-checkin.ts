import { sql } from "kysely";
import { sha256 } from "../../core/canonical-json.ts";
import type { Checkin, StackStatus } from "../../protocol/checkin.ts";
import { SPECS_FEATURE } from "../../protocol/spec.ts";
import { type Hub, perHub } from "../hub.ts";
import { noteUsage } from "../nodes/usage.ts";
import { noteDisk } from "../notify/warnings.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { fromCheckin, isBehindReport, soleStack } from "../status/inbound.ts";
import { detailsIn, MAX_NAME_CHARS, withCheckin } from "../status/next-status.ts";
import { eventBy, refuseTooManyStacks, type Subject, saveStatus, writeFor } from "../status/record-status.ts";
import { readStatus, type StatusRecord } from "../status/status.ts";
import { topics } from "../store/bus.ts";
import { statement } from "../store/prepared.ts";
import { storable } from "../store/storable.ts";
import type { Tx } from "../store/transaction.ts";
import { recordUpgrade } from "./upgrade.ts";

/** No request is under way for longer. It also ends the wait for a node whose clock was set back. */
const IN_FLIGHT_MS = 60_000;

/** By node: when it observed what its newest check-in tells, and when that came. */
const newestOf = perHub(() => new Map<string, { readonly observedAt: number; readonly cameMs: number }>());

const updateNode = statement((db, { node_id, ...columns }: Pick<NodeRow, "node_id"> & Partial<NodeRow>) =>
  db.updateTable("nodes").set(columns).where("node_id", "=", node_id),
);

/** A node's specs and its statuses in one statement, to save a round trip. */
const specsAndStatuses = statement((db, { node_id }: Pick<NodeRow, "node_id">) =>
  db
    .selectFrom("node_specs")
    .select(["stack", "sha", "generation", "assigned_at", sql<string | null>`null`.as("status")])
    .select(sql.lit<number>(1).as("is_spec"))
    .where("node_id", "=", node_id)
    .unionAll(
      db
        .selectFrom("node_stacks")
        .select(["stack", sql.lit(null).as("sha"), sql.lit(0).as("generation"), sql.lit(0).as("assigned_at"), "status"])
        .select(sql.lit(0).as("is_spec"))
        .where("node_id", "=", node_id),
    ),
);

/** Stores a check-in if it says anything new, and tells whether it did. */
export async function recordCheckin(hub: Hub, node: NodeRow, checkin: Checkin): Promise<boolean> {
  const { stacks, applied_sha, containers, upgrade } = checkin;
  refuseTooManyStacks(hub, stacks.length);
  if (isOvertaken(hub, node, checkin)) return false;
  const facts = {
    boot_id: storable(checkin.boot_id, MAX_NAME_CHARS),
    agent_version: storable(checkin.agent_version, MAX_NAME_CHARS),
    host: JSON.stringify({ ...checkin.host, free_bytes: undefined }),
  };
  const hash = sha256(JSON.stringify([facts, stacks.length > 0 ? stacks : [applied_sha, containers], upgrade]));
  if (hash === node.checkin_hash) return false;
  const downed = (): string[] => stacks.filter(({ attempt }) => attempt?.sha === null).map(({ name }) => name);
  await writeFor(hub, node.node_id, downed, async (tx) => {
    if (node.enrolled_at === null) tx.event(eventBy(node, "node.enrolled", "Checked in for the first time."));
    else if (node.boot_id !== facts.boot_id) tx.event(eventBy(node, "node.rebooted", "Checked in after a reboot."));
    await noteDisk(tx, node, checkin.host.usage);
    await noteUsage(tx, node, checkin.host.usage);
    if (upgrade) await recordUpgrade(tx, node, upgrade);
    const isWhole = await recordStacks(tx, node, checkin);
    const [checkin_hash, enrolled_at] = [isWhole ? hash : null, node.enrolled_at ?? tx.now];
    await updateNode(tx, { node_id: node.node_id, checkin_hash, enrolled_at, ...facts });
    tx.wake(topics.fleet);
  });
  return true;
}

/** A daemon gives up its long poll when it has news, and the request that it gave up may still arrive afterwards. */
function isOvertaken(hub: Hub, node: NodeRow, { observed_at: observedAt, boot_id }: Checkin): boolean {
  if (observedAt === undefined) return false;
  const [newest, cameMs] = [newestOf(hub).get(node.node_id), hub.clock.elapsed()];
  const agoMs = newest && boot_id === node.boot_id ? newest.observedAt - observedAt : 0;
  if (newest && agoMs > 0 && agoMs + cameMs - newest.cameMs < IN_FLIGHT_MS) return true;
  newestOf(hub).set(node.node_id, { observedAt, cameMs });
  return false;
}

/** Tells whether all that it says has been taken, so that the same check-in need not be read again. */
async function recordStacks(tx: Tx, node: NodeRow, checkin: Checkin): Promise<boolean> {
  const rows = await specsAndStatuses(tx, { node_id: node.node_id });
  const stored = new Map(rows.filter((row) => !row.is_spec).map(({ stack, status }) => [stack, status]));
  const specs = new Map(rows.filter((row) => row.is_spec).map((spec) => [spec.stack, spec]));
  const listed = checkin.stacks.length > 0 ? checkin.stacks : soleStack(checkin, specs);
  const told = new Map(listed.map((stack) => [stack.name, stack]));
  const tellsStatus = checkin.host.supports?.includes(SPECS_FEATURE) === true;
  let isWhole = true;
  for (const stack of new Set([...told.keys(), ...stored.keys()])) {
    const subject = { node, stack, before: readStatus(stored.get(stack)), spec: specs.get(stack), now: tx.now };
    const isPassedOver = !tellsStatus && isBehindReport(subject, told.get(stack));
    isWhole &&= !isPassedOver;
    const status = (tellsStatus ? ownStatus : fromCheckin)(subject, told.get(stack));
    if (!told.has(stack) && !subject.spec && !isPassedOver) await forget(tx, subject);
    else if (JSON.stringify(status) !== stored.get(stack)) await saveStatus(tx, subject, status);
  }
  return isWhole;
}

function ownStatus(subject: Subject, told: StackStatus | undefined): StatusRecord {
  if (told && told.running === undefined) return fromCheckin(subject, told);
  const running = told?.running ? { ...told.running, proven: told.applied_sha === told.running.sha } : null;
  const attempt = told ? (told.attempt ?? null) : subject.before.attempt;
  return {
    ...withCheckin(subject, told, { running, attempt }),
    ...detailsIn(told, running?.generation ?? null),
    inbound: undefined,
  };
}

async function forget(tx: Tx, { node: { node_id, env_id }, stack }: Subject): Promise<void> {
  await tx.db
    .deleteFrom("node_stacks")
    .where((eb) => eb.and({ node_id, stack }))
    .execute();
  // A published stack's history needs these. A node can make up other stacks without end.
  const published = tx.db.selectFrom("stacks").select("stack").where("env_id", "=", env_id);
  for (const table of ["reports", "applied_releases", "outcomes"] as const) {
    await tx.db
      .deleteFrom(table)
      .where((eb) => eb.and({ env_id, node_id, stack }))
      .where("stack", "not in", published)
      .execute();
  }
  tx.wake(topics.stack(env_id, stack));
}
