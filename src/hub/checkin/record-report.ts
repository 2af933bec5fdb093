import { SHA } from "../../core/names.ts";
import { shortSha, tail } from "../../core/text.ts";
import type { Report } from "../../protocol/checkin.ts";
import type { Hub } from "../hub.ts";
import { recordApplied } from "../stacks/applied-releases.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { topics } from "../store/bus.ts";
import { writeGrouped } from "../store/group-commit.ts";
import { storable } from "../store/storable.ts";
import type { NewEvent, Tx } from "../store/transaction.ts";
import { lastReportOf } from "./hot-queries.ts";
import { eventBy, observationLock, refuseTooManyStacks } from "./record-checkin.ts";
import { answers, type StoredReport, verdictOf } from "./verdict.ts";

const MAX_DETAIL_CHARS = 8000;
const MAX_NAME_CHARS = 200;
const MAX_CONTAINERS_CHARS = 16_000;

export async function receiveReport(hub: Hub, node: NodeRow, report: Report): Promise<void> {
  const said = storedForm(report);
  const changed = !(await isRepeat(hub, node, said));
  let isNews = false;
  const store = async (tx: Tx): Promise<void> => {
    isNews = await record(hub, tx, node, said, report.log_tail);
  };
  if (changed && (await cannotWait(hub, node, said))) await hub.write(observationLock(node.node_id), store);
  else if (changed) await writeGrouped(hub, observationLock(node.node_id), store);
  if (isNews) for (const area of hub.areas) area.onNews?.(hub, node, report);
  for (const area of hub.areas) if (area.onReport) await area.onReport(hub, node, report, changed);
}

/** Cut down, not refused: the hub keeps many reports for each stack, but must hear how each deploy went. */
function storedForm({ log_tail: _, ...said }: Report): StoredReport {
  said.detail = storable(said.detail, MAX_DETAIL_CHARS);
  for (const field of ["sha", "code", "running_sha", "release_id", "previous_release_id"] as const) {
    const text = said[field];
    if (text) said[field] = text.slice(0, MAX_NAME_CHARS);
  }
  said.notes &&= [storable(said.notes.join(" "), MAX_DETAIL_CHARS)];
  if (JSON.stringify(said.kept_images ?? {}).length > MAX_DETAIL_CHARS) said.kept_images = undefined;
  let roomChars = MAX_CONTAINERS_CHARS;
  said.containers = said.containers.filter((container) => {
    roomChars -= JSON.stringify(container).length;
    return roomChars >= 0;
  });
  return said;
}

async function isRepeat(hub: Hub, node: NodeRow, said: StoredReport): Promise<boolean> {
  const [last] = await lastReportOf(hub, node.node_id, said.stack);
  if (last?.report !== JSON.stringify(said) || last.running_sha !== runningSha(said, last.running_sha)) return false;
  const { generation, sha } = last;
  return generation === null || last.answered === generation || !answers(said, { generation, sha });
}

/** Also on a full disk, `tugd down` learns that it has worked. A node sends its earlier reports first. */
async function cannotWait({ db, room }: Hub, node: NodeRow, said: StoredReport): Promise<boolean> {
  if (!room?.isFull()) return false;
  const awaited = await db
    .selectFrom("assignments as a")
    .leftJoin("node_stacks as s", (on) => on.onRef("s.node_id", "=", "a.node_id").onRef("s.stack", "=", "a.stack"))
    .select("a.stack")
    .where("a.node_id", "=", node.node_id)
    .where("a.action", "=", "down")
    .whereRef("s.verdict_generation", "is distinct from", "a.generation")
    .execute();
  return awaited.some(({ stack }) => room.hasSpareReserve() || (stack === said.stack && said.result === "down"));
}

function runningSha(said: StoredReport, before: string | null): string | null {
  if (said.result === "down") return null;
  const sha = said.result === "applied" ? said.sha : said.running_sha;
  return sha === undefined ? before : sha && storable(sha, MAX_NAME_CHARS);
}

/** Tells whether it was news for the event log. */
async function record(hub: Hub, tx: Tx, node: NodeRow, said: StoredReport, log: string): Promise<boolean> {
  const key = { node_id: node.node_id, stack: said.stack };
  const row = await tx.db
    .selectFrom("node_stacks")
    .selectAll()
    .where((eb) => eb.and(key))
    .executeTakeFirst();
  if (!row) refuseTooManyStacks(hub, (await stackCount(tx, node)) + 1);
  const assignment = await tx.db
    .selectFrom("assignments")
    .select(["generation", "sha"])
    .where((eb) => eb.and(key))
    .executeTakeFirst();
  const earlier = assignment && verdictOf(row, assignment.generation);
  const generation = assignment && answers(said, assignment) ? assignment.generation : null;
  const last: StoredReport | undefined = generation === null ? JSON.parse(row?.report ?? "null") : earlier;
  const isNews =
    !last ||
    Boolean(said.work) ||
    (["result", "sha", "code"] as const).some((field) => (said[field] ?? null) !== (last[field] ?? null));

  const body = JSON.stringify(said);
  const columns = {
    report: body,
    running_sha: runningSha(said, row?.running_sha ?? null),
    ...(isNews && { report_at: tx.now }),
    ...(generation !== null && { verdict: body, verdict_generation: generation }),
  };
  await tx.db
    .insertInto("node_stacks")
    .values({ ...key, env_id: node.env_id, ...columns })
    .onConflict((conflict) => conflict.columns(["node_id", "stack"]).doUpdateSet(columns))
    .execute();
  if (said.result === "applied" && said.sha && SHA.test(said.sha)) {
    const release_id = said.release_id ? storable(said.release_id, MAX_NAME_CHARS) : null;
    const applied = { ...key, env_id: node.env_id, sha: said.sha, release_id };
    await recordApplied(tx, applied, { isOrdered: generation !== null });
  }
  if (isNews) {
    const log_tail = storable(tail(log, hub.settings.limits.log_tail_bytes), Number.POSITIVE_INFINITY);
    await tx.db
      .insertInto("reports")
      .values({ ...key, env_id: node.env_id, at: tx.now, generation, result: said.result, body, log_tail })
      .execute();
    await trimReports(tx, key, hub.settings.limits.reports_per_node_stack);
    tx.event(eventOf(node, said));
  }
  tx.wake(topics.stack(node.env_id, said.stack));
  tx.wake(topics.fleet);
  return isNews;
}

async function stackCount(tx: Tx, node: NodeRow): Promise<number> {
  return (await tx.db.selectFrom("node_stacks").select("stack").where("node_id", "=", node.node_id).execute()).length;
}

async function trimReports(tx: Tx, key: { node_id: string; stack: string }, keep: number): Promise<void> {
  const firstTooOld = tx.db
    .selectFrom("reports")
    .select("id")
    .where((eb) => eb.and(key))
    .orderBy("id", "desc")
    .limit(1)
    .offset(keep);
  await tx.db
    .deleteFrom("reports")
    .where((eb) => eb.and(key))
    .where("id", "<=", firstTooOld)
    .execute();
}

function eventOf(node: NodeRow, said: StoredReport): NewEvent {
  const kind = said.result === "applied" && said.work === "heal" ? "healed" : said.result;
  const code = said.code && !said.detail.startsWith(said.code) ? `${said.code}: ` : "";
  const sha = said.sha && !said.detail.startsWith(shortSha(said.sha)) ? `${shortSha(said.sha)} ` : "";
  const notes = said.work === "deploy" ? (said.notes ?? []) : [];
  const detail = [`${sha}${code}${said.detail}`, ...notes].join(" ").trim();
  return { ...eventBy(node, `stack.${kind}`, detail, said.stack), generation: said.generation, code: said.code };
}
