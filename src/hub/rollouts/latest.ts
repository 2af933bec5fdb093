import type { RolloutSummary } from "../../protocol/rollouts/operator.ts";
import type { Db } from "../store/transaction.ts";
import { summaryOf } from "./status.ts";
import type { RolloutRow } from "./tables.ts";

const keyOf = ({ env_id, stack }: { env_id: string; stack: string }): string => `${env_id}/${stack}`;

/** Each stack's latest rollout, until a later change takes its place. */
export async function latestRollouts(db: Db): Promise<RolloutRow[]> {
  const lastChanges = await db
    .selectFrom("changes")
    .select((eb) => ["env_id", "stack", eb.fn.max("at").as("at")])
    .groupBy(["env_id", "stack"])
    .execute();
  const changedAt = new Map(lastChanges.map((row) => [keyOf(row), row.at]));
  const rollouts = await db.selectFrom("rollouts").selectAll().orderBy("generation").orderBy("created_at").execute();
  const latest = [...new Map(rollouts.map((row) => [keyOf(row), row])).values()];
  return latest.filter((row) => row.ended_at === null || row.ended_at >= (changedAt.get(keyOf(row)) ?? 0));
}

/** Those that are under way, and those that a failure halted: their nodes look well again, but lack the release. */
export async function unfinishedRollouts(db: Db): Promise<RolloutSummary[]> {
  const rows = (await latestRollouts(db)).filter(({ ended_at, outcome }) => ended_at === null || outcome === "halted");
  return rows.sort((a, b) => Number(b.outcome === "halted") - Number(a.outcome === "halted")).map(summaryOf);
}
