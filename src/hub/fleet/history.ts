import type { History } from "../../protocol/fleet.ts";
import type { StoredReport } from "../checkin/verdict.ts";
import type { Db } from "../store/transaction.ts";

const FAILURES_SHOWN = 5;

/** A stack's changes, each with what its nodes last said of it, as far as their reports are still kept. */
export async function historyOf(db: Db, env_id: string, stack: string): Promise<History["changes"]> {
  const changes = await db
    .selectFrom("changes")
    .selectAll()
    .where((eb) => eb.and({ env_id, stack }))
    .orderBy("generation", "desc")
    .execute();
  const lastAnswers = db
    .selectFrom("reports")
    .select((eb) => eb.fn.max("id").as("id"))
    .where((eb) => eb.and({ env_id, stack }))
    .where("generation", "is not", null)
    .groupBy(["generation", "node_id"]);
  const answers = await db
    .selectFrom("reports")
    .select((eb) => [
      "generation",
      "node_id",
      eb.case().when("result", "=", "failed").then(eb.ref("body")).end().as("failure"),
    ])
    .where("id", "in", lastAnswers)
    .orderBy("id")
    .execute();

  const byGeneration = new Map<number | null, History["changes"][number]>(
    changes.map(({ generation, kind, sha, actor, at, node_count }) => [
      generation,
      { generation, kind, sha, actor, at, node_count, succeeded: 0, failed: 0, failures: [] },
    ]),
  );
  for (const { generation, node_id, failure } of answers) {
    const change = byGeneration.get(generation);
    if (!change) continue;
    change[failure ? "failed" : "succeeded"]++;
    if (!failure || change.failures.length === FAILURES_SHOWN) continue;
    const { code, detail }: StoredReport = JSON.parse(failure);
    change.failures.push({ node_id, code: code ?? null, detail });
  }
  return [...byGeneration.values()];
}
