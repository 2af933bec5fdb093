// The `hub` row on PostgreSQL, which shares the machine and does not wait for its disk. No target applies.
import { attempt } from "../../../src/core/attempt.ts";
import { startPostgres } from "../../lab/postgres.ts";
import { figure } from "../figures.mjs";
import { cpuMs, descendants, sum } from "../processes.mjs";
import { measure as measureHub } from "./hub.mjs";

export async function measure({ small }) {
  const postgres = await startPostgres();
  // Idle connections end at any time, and their time passes to the parent. One that ends in mid-count voids it.
  const count = () => sum([postgres.pid(), ...descendants(postgres.pid())].map(cpuMs));
  const servers = { PostgreSQL: () => attempt(count) ?? count() };
  const figures = await measureHub({ small, args: ["--database-url", postgres.url], servers });
  return figures.map(({ name, value, unit }) => figure(name, value, unit));
}
