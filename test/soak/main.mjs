import { spawnSync } from "node:child_process";
import { parseArgs } from "node:util";
import { soakSeeds } from "./seeds.mjs";

const USAGE = "Usage: npm run soak -- [--seeds 10000] [--from 1] [--kills 200] | --replay SEED";

function readFlags() {
  const number = { type: "string" };
  try {
    const { values } = parseArgs({ options: { seeds: number, from: number, kills: number, replay: number } });
    const wrong = Object.keys(values).find((name) => !/^\d{1,9}$/.test(values[name]));
    if (wrong) throw new Error(`--${wrong} takes a whole number.`);
    return Object.fromEntries(Object.entries(values).map(([name, text]) => [name, Number(text)]));
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

function soakKills(kills) {
  // With CI set, a missing engine is a failure and not a skipped test.
  const env = { ...process.env, CI: "1", TUGD_SOAK_KILLS: String(kills) };
  const command = "node test/lab/setup.mjs && npx vitest run --config test/soak/vitest.config.ts";
  return spawnSync(command, { shell: true, stdio: "inherit", env }).status === 0;
}

const { seeds = 10_000, from = 1, kills = 200, replay } = readFlags();
const passed =
  replay === undefined
    ? [seeds === 0 || (await soakSeeds({ first: from, count: seeds })), kills === 0 || soakKills(kills)]
    : [await soakSeeds({ first: replay, count: 1, trace: true })];
process.exitCode = passed.every(Boolean) ? 0 : 1;
