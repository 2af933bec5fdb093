import type { Generated, Kysely, Selectable } from "kysely";
import type { StackStatus } from "../../protocol/checkin.ts";
import { type Migrations, required } from "../store/migrate.ts";
import { fromCheckin, fromReport, inThePast } from "./inbound.ts";
import { causeIn, type StoredReport } from "./next-status.ts";
import { failureColumns } from "./outcomes.ts";
import type { RunColumns } from "./runs.ts";
import { readStatus, type StatusRecord } from "./status.ts";

export interface StatusTables {
  /** How each stack stands on each node. Only `saveStatus` writes a status. */
  node_stacks: RunColumns & {
    node_id: string;
    stack: string;
    env_id: string;
    /** JSON `StatusRecord`. */
    status: string | null;
    /** The status's `running.sha`, for queries. */
    running_sha: string | null;
    /** The generation that the node was assigned when it released the stack. */
    released_generation: number | null;
    /** The generation of the last spec that became healthy. It outlasts the node's own memory of that. */
    proven_generation: number | null;
    /** The id of the last loss of data that an operator accepted. */
    accepted_loss: string | null;
    /** When the node was asked what the stack's tags mean now, until it has answered. */
    check_images: number | null;
  };
  /** How a change ended on a node. Generation 0 is the last work that the hub did not order. */
  outcomes: {
    env_id: string;
    stack: string;
    generation: number;
    node_id: string;
    sha: string | null;
    /** Whether the last attempt failed. */
    failed: number;
    /** Whether a report has told of that, and not only a check-in. */
    reported: number;
    /** When the hub heard that the last attempt had ended. */
    ended_at?: number | null;
    /** The last failure of an attempt or of the release. It stays after a recovery. */
    failed_at: number | null;
    code: string | null;
    detail: string | null;
  };
  /** The latest reports that said something new. */
  reports: {
    id: Generated<number>;
    at: number;
    env_id: string;
    node_id: string;
    stack: string;
    /** JSON `Report`, less its log. */
    body: string;
    log_tail: string;
  };
}

export type NodeStackRow = Selectable<StatusTables["node_stacks"]>;

/** The tables as `status-1` finds them. */
interface Earlier extends StatusTables {
  node_stacks: NodeStackRow & { report: string | null; report_at: number | null; verdict: string | null };
  reports: StatusTables["reports"] & { generation: number | null; result: string };
  assignments: { node_id: string; stack: string; sha: string | null; generation: number; assigned_at: number };
  nodes: { checkin_hash: string | null };
}

export const statusMigrations: Migrations = {
  async "status-1"(unknown) {
    const db = unknown as unknown as Kysely<Earlier>;
    await db.schema
      .createTable("outcomes")
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("generation", "bigint", required)
      .addColumn("node_id", "text", required)
      .addColumn("sha", "text")
      .addColumn("failed", "integer", required)
      .addColumn("reported", "integer", required)
      .addColumn("failed_at", "bigint")
      .addColumn("code", "text")
      .addColumn("detail", "text")
      .addPrimaryKeyConstraint("outcomes_key", ["env_id", "stack", "generation", "node_id"])
      .execute();
    for (const key of await db.selectFrom("reports").select(["env_id", "node_id", "stack"]).distinct().execute())
      await outcomesFromReports(db, key);
    for (const key of await db.selectFrom("node_stacks").select(["node_id", "stack"]).execute()) {
      const status = await replay(db, key);
      await db
        .updateTable("node_stacks")
        .set({ status: JSON.stringify(status), running_sha: status.running?.sha ?? null })
        .where((eb) => eb.and(key))
        .execute();
    }
    await db.updateTable("nodes").set({ checkin_hash: null }).execute();
    await db.schema.dropIndex("reports_by_stack").execute();
    for (const column of ["generation", "result"]) await db.schema.alterTable("reports").dropColumn(column).execute();
    for (const column of ["report", "report_at", "verdict", "verdict_generation"])
      await db.schema.alterTable("node_stacks").dropColumn(column).execute();
  },
  async "status-2"(db) {
    await db.schema.alterTable("outcomes").addColumn("ended_at", "bigint").execute();
  },
};

async function outcomesFromReports(
  db: Kysely<Earlier>,
  key: Pick<NodeStackRow, "env_id" | "node_id" | "stack">,
): Promise<void> {
  const reports = await db
    .selectFrom("reports")
    .select(["generation", "at", "body"])
    .where((eb) => eb.and(key))
    .orderBy("id")
    .execute();
  const outcomes = new Map<number, StatusTables["outcomes"]>();
  for (const { generation, at, body } of reports) {
    if (generation === null) continue;
    const said: StoredReport = JSON.parse(body);
    const failed = said.result === "failed";
    const earlier = outcomes.get(generation) ?? { failed_at: null, code: null, detail: null };
    const sha = said.result === "down" ? null : said.sha;
    outcomes.set(generation, {
      ...earlier,
      ...key,
      generation,
      sha,
      failed: Number(failed),
      reported: 1,
      ...(failed && failureColumns({ ...said, detail: inThePast(said.detail) }, at)),
    });
  }
  if (outcomes.size > 0)
    await db
      .insertInto("outcomes")
      .values([...outcomes.values()])
      .execute();
}

/** The stored check-in and reports are all of agents without `specs`, so they are read as if they came now. */
async function replay(db: Kysely<Earlier>, key: Pick<NodeStackRow, "node_id" | "stack">): Promise<StatusRecord> {
  const row = await db
    .selectFrom("node_stacks")
    .selectAll()
    .where((eb) => eb.and(key))
    .executeTakeFirstOrThrow();
  const spec = await db
    .selectFrom("assignments")
    .select(["sha", "generation", "assigned_at"])
    .where((eb) => eb.and(key))
    .executeTakeFirst();
  const failure = await db
    .selectFrom("reports")
    .select(["id", "body", "log_tail"])
    .where((eb) => eb.and({ ...key, result: "failed" }))
    .orderBy("id", "desc")
    .limit(1)
    .executeTakeFirst();
  const now = row.report_at ?? spec?.assigned_at ?? 0;
  const told: (StackStatus & Pick<StatusRecord, "forgotten">) | undefined =
    JSON.parse(row.status ?? "null") ?? undefined;
  let status = fromCheckin({ before: readStatus(null), spec, now }, told);
  for (const body of new Set([row.verdict, row.report]))
    if (body) status = fromReport({ before: status, spec, now }, JSON.parse(body)).status;
  // `running_sha` came from whichever was the later.
  if ((status.running?.sha ?? null) !== row.running_sha) {
    const before = { ...status, running: null, inbound: undefined, containers: null };
    status = fromCheckin({ before, spec, now }, told);
  }
  if (!failure) return { ...status, forgotten: told?.forgotten };
  const { sha, generation = null }: StoredReport = JSON.parse(failure.body);
  const cause = { sha, generation, text: causeIn(failure.log_tail) ?? "" };
  return { ...status, forgotten: told?.forgotten, cause, logs: { attempt: failure.id, running: failure.id } };
}
