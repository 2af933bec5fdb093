import { spawnSync } from "node:child_process";
import { parseArgs } from "node:util";
import { soakSeeds } from "./seeds.mjs";

const USAGE =
  "Usage: npm run soak -- [--seeds 10000] [--from 1] [--kills 200] [--variants 1] [--fuzz 50] | --replay SEED";

function readFlags() {
  const number = { type: "string" };
  try {
    const options = { seeds: number, from: number, kills: number, variants: number, fuzz: number, replay: number };
    const { values } = parseArgs({ options });
    const wrong = Object.keys(values).find((name) => !/^\d{1,9}$/.test(values[name]));
    if (wrong) throw new Error(`--${wrong} takes a whole number.`);
    return Object.fromEntries(Object.entries(values).map(([name, text]) => [name, Number(text)]));
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

function succeeds(command, env) {
  // With CI set, a missing engine is a failure and not a skipped test.
  return spawnSync(command, { shell: true, stdio: "inherit", env: { ...process.env, CI: "1", ...env } }).status === 0;
}

const soakKills = (kills) =>
  succeeds("node test/lab/setup.mjs && npx vitest run --config test/soak/vitest.config.ts", { TUGD_SOAK_KILLS: kills });
const soakVariants = () =>
  succeeds(
    "node test/lab/setup.mjs && npx vitest run $(grep -rliE '(oneOf(Compose|Classic)?|ruleTest|expectGoodLooks)\\(' test/e2e test/hub test/scenarios --include '*.test.ts')",
    {
      TUGD_SOAK_VARIANTS: "1",
    },
  );
const soakFuzzers = (factor) => succeeds("npx vitest run test/fuzz/fuzz.test.ts", { TUGD_FUZZ_FACTOR: factor });

const { seeds = 10_000, from = 1, kills = 200, variants = 1, fuzz = 50, replay } = readFlags();
const passed =
  replay === undefined
    ? [
        seeds === 0 || (await soakSeeds({ first: from, count: seeds })),
        kills === 0 || soakKills(kills),
        variants === 0 || soakVariants(),
        fuzz === 0 || soakFuzzers(fuzz),
      ]
    : [await soakSeeds({ first: replay, count: 1, trace: true })];
process.exitCode = passed.every(Boolean) ? 0 : 1;
