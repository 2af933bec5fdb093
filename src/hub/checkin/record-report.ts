import type { Insertable } from "kysely";
import { sha256 } from "../../core/canonical-json.ts";
import { tail } from "../../core/text.ts";
import type { Report } from "../../protocol/checkin.ts";
import { SPECS_FEATURE } from "../../protocol/spec.ts";
import type { Hub } from "../hub.ts";
import { countReport } from "../metrics/counters.ts";
import { noteRepair } from "../notify/warnings.ts";
import { restatePaths } from "../secrets/outside-access.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { supportsOf } from "../status/agent-features.ts";
import { fromReport } from "../status/inbound.ts";
import {
  causeIn,
  type Heard,
  MAX_DETAIL_CHARS,
  MAX_NAME_CHARS,
  type StoredReport,
  withReport,
} from "../status/next-status.ts";
import { recordFailure, recordOutcome } from "../status/outcomes.ts";
import {
  endingEvent,
  eventBy,
  expectNews,
  refuseTooManyStacks,
  type Subject,
  saveStatus,
  sentence,
  writeFor,
} from "../status/record-status.ts";
import { logsOf, readStatus } from "../status/status.ts";
import { prepared, statement } from "../store/prepared.ts";
import type { Tables } from "../store/schema.ts";
import { storable } from "../store/storable.ts";
import type { Db, Tx } from "../store/transaction.ts";

const MAX_CONTAINERS_CHARS = 16_000;
const REPORTS_RECOGNISED = 8;

type Key = Pick<Tables["reports"], "node_id" | "stack">;

function selectStored(db: Db, nodeId: string, stack: string) {
  return db
    .selectFrom("nodes as n")
    .leftJoin("node_stacks as o", (join) => join.onRef("o.node_id", "=", "n.node_id").on("o.stack", "=", stack))
    .leftJoin("node_specs as a", (join) => join.onRef("a.node_id", "=", "n.node_id").on("a.stack", "=", stack))
    .select(["o.status", "a.sha", "a.generation", "a.assigned_at"])
    .where("n.node_id", "=", nodeId);
}
const storedOf = prepared(selectStored);
const storedIn = statement((db, { node_id, stack }: Key) => selectStored(db, node_id, stack));
type Stored = Awaited<ReturnType<typeof storedOf>>[number];

export async function receiveReport(hub: Hub, node: NodeRow, report: Report): Promise<void> {
  const said = storedForm(report, tellsStatus(node));
  const [stored] = await storedOf(hub, node.node_id, said.stack);
  const changed = hear(subjectOf(node, said, stored, hub.clock.now()), node, said) !== undefined;
  let isNews = false;
  const downed = (): string[] => (said.result === "down" ? [said.stack] : []);
  if (changed) {
    await writeFor(hub, node.node_id, downed, async (tx) => {
      isNews = await record(hub, tx, node, said, report);
    });
  }
  if (isNews) countReport(hub, node.env_id, report);
  if (changed && report.work) await restatePaths(hub, node.node_id, "changed");
}

function tellsStatus({ host }: NodeRow): boolean {
  return supportsOf(host).includes(SPECS_FEATURE);
}

/** Cut down, not refused: the hub keeps many reports for each stack, but must hear how each deploy went. */
function storedForm({ log_tail, age_ms: _, ...said }: Report, namesCause: boolean): StoredReport {
  said.detail = storable(said.detail, MAX_DETAIL_CHARS);
  for (const field of ["sha", "code", "running_sha", "release_id", "previous_release_id"] as const) {
    const text = said[field];
    if (text) said[field] = text.slice(0, MAX_NAME_CHARS);
  }
  said.notes &&= [storable(said.notes.join(" "), MAX_DETAIL_CHARS)];
  said.cause = said.result === "failed" ? causeIn(said.cause ?? (said.work && !namesCause ? log_tail : "")) : undefined;
  if (JSON.stringify(said.kept_images ?? {}).length > MAX_DETAIL_CHARS) said.kept_images = undefined;
  let roomChars = MAX_CONTAINERS_CHARS;
  said.containers = said.containers.filter((container) => {
    roomChars -= JSON.stringify(container).length;
    return roomChars >= 0;
  });
  return said;
}

function subjectOf(node: NodeRow, { stack }: StoredReport, stored: Stored | undefined, now: number): Subject {
  const { status, sha = null, generation, assigned_at } = stored ?? {};
  const spec = typeof generation === "number" ? { sha, generation, assigned_at: assigned_at ?? 0 } : undefined;
  return { node, stack, before: readStatus(status), spec, now };
}

/** Nothing, for a report that has come before and for a heartbeat that changes nothing. */
function hear(subject: Subject, node: NodeRow, said: StoredReport): Heard | undefined {
  const { before } = subject;
  const sendsNoHeartbeats = tellsStatus(node);
  const heard = (sendsNoHeartbeats ? withReport : fromReport)(subject, said);
  const isOneOff = sendsNoHeartbeats || said.work || (heard.late && heard.ended?.state === "failed");
  if (!isOneOff) return JSON.stringify(heard.status) === JSON.stringify(before) ? undefined : heard;
  const id = sha256(JSON.stringify(said)).slice(0, 12);
  if (before.heard?.includes(id)) return undefined;
  return { ...heard, status: { ...heard.status, heard: [...(before.heard ?? []), id].slice(-REPORTS_RECOGNISED) } };
}

/** Tells whether it was news, which is kept with its log. */
async function record(hub: Hub, tx: Tx, node: NodeRow, said: StoredReport, report: Report): Promise<boolean> {
  const key = { node_id: node.node_id, stack: said.stack };
  const [stored] = await storedIn(tx, key);
  const subject = subjectOf(node, said, stored, tx.now);
  const heard = hear(subject, node, said);
  if (!heard) return false;
  if (!stored?.status) refuseTooManyStacks(hub, (await stackCount(tx, node)) + 1);
  const { before } = subject;
  const { ended, ailing, late } = heard;
  const isWork = heard.status.heard !== before.heard;
  const told = { sha: said.sha, generation: heard.generation, code: said.code, detail: said.detail };
  const detail = [
    ended?.state === "failed" ? ended.detail : said.detail,
    ...((said.work === "deploy" && said.notes) || []),
  ].join(" ");

  const isEnding = ended && (await recordOutcome(tx, subject, ended, { isWork, undone: heard.undone }));
  const isNews = isWork || isEnding || (ailing === true && before.running?.code !== heard.status.running?.code);
  if (ailing && isNews && !said.log_only) await recordFailure(tx, subject, told);
  if (isEnding) tx.event({ ...endingEvent(subject, { ...ended, detail }), ageMs: report.age_ms });
  if (said.work === "heal" && said.result === "applied") {
    tx.event({
      ...eventBy(node, "stack.healed", sentence(told), said.stack),
      generation: told.generation,
      ageMs: report.age_ms,
    });
    await noteRepair(tx, node, said.stack, said.detail);
  }

  let { status } = heard;
  if (isNews) {
    const id = await keepReport(hub, tx, subject, said, report.log_tail);
    const about = ailing ? "running" : "attempt";
    if (said.result === "failed" && !late) status = { ...status, logs: { ...status.logs, [about]: id } };
    const keep = hub.settings.limits.reports_per_node_stack;
    await trimReports(tx, { keep, spared: [0, ...logsOf(status)], ...key });
  }
  if (status.inbound?.replaced !== before.inbound?.replaced) await expectNews(tx, node.node_id);
  await saveStatus(tx, subject, status);
  return isNews;
}

async function stackCount(tx: Tx, node: NodeRow): Promise<number> {
  return (await tx.db.selectFrom("node_stacks").select("stack").where("node_id", "=", node.node_id).execute()).length;
}

const insertReport = statement((db, row: Insertable<Tables["reports"]>) =>
  db.insertInto("reports").values(row).returning("id"),
);

async function keepReport(
  hub: Hub,
  tx: Tx,
  { node: { env_id, node_id }, stack }: Subject,
  said: StoredReport,
  log: string,
): Promise<number | undefined> {
  const log_tail = storable(tail(log, hub.settings.limits.log_tail_bytes), Number.POSITIVE_INFINITY);
  const [row] = await insertReport(tx, { env_id, node_id, stack, at: tx.now, body: JSON.stringify(said), log_tail });
  return row?.id;
}

const trimReports = statement((db, { keep, spared, ...key }: Key & { keep: number; spared: number[] }) => {
  const firstTooOld = db
    .selectFrom("reports")
    .select("id")
    .where((eb) => eb.and(key))
    .orderBy("id", "desc")
    .limit(1)
    .offset(keep);
  return db
    .deleteFrom("reports")
    .where((eb) => eb.and(key))
    .where("id", "<=", firstTooOld)
    .where("id", "not in", spared);
});
