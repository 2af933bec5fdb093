import { join } from "node:path";
import { expect, test } from "vitest";
import { readStatus } from "../../../src/hub/status/status.ts";
import { migrate } from "../../../src/hub/store/migrate.ts";
import { migrations } from "../../../src/hub/store/schema.ts";
import { openStore } from "../../../src/hub/store/store.ts";
import { systemClock } from "../../../src/platform/clock.ts";
import { silentLog } from "../../../src/platform/log.ts";
import { describeWith, tempDir, workersPostgres } from "../../lab/index.ts";

const [OLD, NEW] = ["1", "2"].map((digit) => digit.repeat(64));
const NAME = "keeps what 0.1.0 stored of each stack: its release, its failure with the log, and its history";

async function upgrade(location: string) {
  const all = Object.entries(migrations);
  const at = all.findIndex(([name]) => name === "status-1");
  const store = await openStore(location, systemClock, silentLog, { version: Object.fromEntries(all.slice(0, at)) });
  try {
    const insert = (table, row) => store.db.insertInto(table).values(row).execute();
    const applied = { result: "applied", sha: OLD, generation: 1, running_sha: OLD, detail: "", containers: [] };
    const failure = { result: "failed", code: "UNHEALTHY", detail: "111111111111 was restored and now runs." };
    const failed = { ...applied, ...failure, sha: NEW, generation: 2, work: "rollback" };
    const down = { ...applied, result: "down", sha: null, generation: 2, running_sha: null };
    const listed = { applied_sha: OLD, generation: 1, containers: [], data: [{ service: "db", target: "/data" }] };
    for (const [node_id, last, status] of [
      ["well", applied, listed],
      ["failed", failed, listed],
      ["down", down, { applied_sha: null, generation: 2, containers: [] }],
    ] as const) {
      const key = { node_id, stack: "shop", env_id: "default" };
      const { sha, generation, running_sha } = last;
      const plain = { vars: "{}", allow_rollback: 0, purge_volumes: 0, retained: 0, assigned_at: 1 };
      await insert("assignments", { ...key, ...plain, action: sha ? "apply" : "down", sha, generation });
      const body = JSON.stringify(last);
      const said = { report: body, report_at: 5, verdict: body, verdict_generation: generation, running_sha };
      await insert("node_stacks", { ...key, ...said, status: JSON.stringify({ name: "shop", ...status }) });
      await insert("reports", { ...key, at: 5, generation, result: last.result, body, log_tail: "no database\n" });
    }
    await migrate(store, Object.fromEntries(all.slice(0, at + 1)));

    const rows = await store.db.selectFrom("node_stacks").select("status").orderBy("node_id").execute();
    const running = { sha: OLD, generation: 1, health: "healthy" };
    expect(rows.map(({ status }) => readStatus(status))).toMatchObject([
      { running: null, attempt: { sha: null, generation: 2, state: "succeeded" } },
      {
        running,
        attempt: { sha: NEW, generation: 2, state: "failed", detail: "111111111111 was restored." },
        cause: { generation: 2, text: "no database" },
        logs: { attempt: 2 },
      },
      { running, attempt: { generation: 1, state: "succeeded" }, data: listed.data },
    ]);
    expect(await store.db.selectFrom("outcomes").selectAll().orderBy("node_id").execute()).toMatchObject([
      { generation: 2, failed: 0 },
      { generation: 2, failed: 1, code: "UNHEALTHY", detail: "111111111111 was restored." },
      { generation: 1, failed: 0 },
    ]);
  } finally {
    await store.close();
  }
}

test(`an upgrade on SQLite ${NAME}`, () => upgrade(join(tempDir(), "hub.db")));

describeWith(["postgres"], "an upgrade on PostgreSQL", () => {
  test(NAME, async () => {
    const postgres = await workersPostgres();
    await upgrade(await postgres.createDatabase());
  });
});
