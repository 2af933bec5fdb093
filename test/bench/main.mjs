// Usage: npm run bench [-- [--json] [--small] [--beside COMMIT] [ROW]...]
import { fork } from "node:child_process";
import { once } from "node:events";
import { register } from "node:module";
import { cpus, loadavg, release, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { lacking } from "../lab/components.mjs";
import { installComponents } from "../lab/install.mjs";
import { undoAll } from "../lab/track.mjs";

const HOST = ["engine", "compose-newest"];
/** Each row is a file of rows/, with the lab components that it needs. */
const ROWS = {
  deploy: HOST,
  start: [...HOST, "nomad"],
  swap: ["engine", "engine-20.10", "engine-26", "engine-28", "compose", "network", "proxies"],
  tick: HOST,
  tasks: HOST,
  move: [...HOST, "rsync"],
  snapshot: HOST,
  backup: [...HOST, "restic"],
  hub: [],
  "hub-postgres": ["postgres"],
  dashboard: ["chromium"],
  reservation: [],
  sync: ["git"],
  idle: [...HOST, "nomad"],
  bundle: HOST,
  endurance: HOST,
};
const USAGE = `Usage: npm run bench [-- [--json] [--small] [--beside COMMIT] [ROW]...]
  --json    print one JSON value on stdout
  --small   a short trial, whose figures prove nothing
  --beside  measure that commit too, and print this tree's figures as multiples of its own
  ROW       ${Object.keys(ROWS).join(", ")} (default: all)`;

function readArgs() {
  try {
    const options = { json: { type: "boolean" }, small: { type: "boolean" }, beside: { type: "string" } };
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const unknown = positionals.find((name) => !Object.hasOwn(ROWS, name));
    if (unknown) throw new Error(`There is no row ${unknown}.`);
    return { ...values, names: positionals.length > 0 ? positionals : Object.keys(ROWS) };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

/** Gives the launcher of the commit to measure `beside` this tree, if there is one. */
async function setUp(names, beside) {
  await import("../../packaging/build.mjs");
  await installComponents(names.flatMap((name) => ROWS[name]));
  register("./typescript.mjs", import.meta.url);
  return beside && (await import("../lab/earlier.ts")).buildCommit(beside);
}

/** Runs side.mjs for each launcher, and gives them turns in the order in which they ask. */
function runSides(name, small, launchers) {
  const line = [];
  const leaveLine = (side) => {
    const place = line.indexOf(side);
    if (place >= 0) line.splice(place, 1);
    if (place === 0) line[0]?.send("go");
  };
  const runSide = async (launcher) => {
    const env = { ...process.env, TUGD_LAB_LAUNCHER: launcher };
    const side = fork(new URL("side.mjs", import.meta.url), [name, small ? "small" : "full"], { env });
    let result = { figures: [], error: "Its process ended early." };
    side.on("message", (message) => {
      if (message === "end") leaveLine(side);
      else if (message !== "wait") result = message;
      else if (line.push(side) === 1) side.send("go");
    });
    await once(side, "close");
    leaveLine(side);
    return result;
  };
  return Promise.all(launchers.map(runSide));
}

async function runRow(name, small, earlier) {
  const began = performance.now();
  const row = { row: name, load: Number(loadavg()[0].toFixed(1)) };
  const missing = lacking(ROWS[name]);
  const [own, beside] =
    missing.length > 0
      ? [{ figures: [], error: `It needs ${missing.join(", ")}.` }]
      : await runSides(name, small, earlier ? [undefined, earlier] : [undefined]);
  if (own.error || beside?.error) process.exitCode = 1;
  return { ...row, ...own, beside, seconds: Math.round((performance.now() - began) / 1000) };
}

function describe({ row, seconds, load, figures, error, beside }, commit) {
  const lines = figures.map(({ name, value, unit, target, met }, index) => {
    const before = beside?.figures[index]?.value;
    const ratio = before > 0 && value > 0 ? `${(value / before).toFixed(2)}×` : "";
    const comparison =
      before === undefined ? "" : `${`${commit}: ${before}`.padEnd(commit.length + 10)}${ratio.padEnd(8)}`;
    const verdict = target ? `${target.padEnd(16)}${met ? "met" : "MISSED"}` : "";
    return `  ${name.padEnd(58)}${`${value} ${unit}`.padEnd(12)}${comparison}${verdict}`.trimEnd();
  });
  if (error) lines.push(`  not measured: ${error}`);
  if (beside?.error) lines.push(`  not measured for ${commit}: ${beside.error}`);
  return [`${row} (${seconds} s; load average before it ${load})`, ...lines].join("\n");
}

const { json, small = false, beside, names } = readArgs();
for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => undoAll().then(() => process.exit(1)));
const earlier = await setUp(names, beside).catch((error) => {
  console.error(error.message);
  process.exit(1);
});

const say = json ? console.error : console.log;
const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
const machine = `${cpus().length} × ${cpus()[0].model}, ${memory}, Linux ${release()}, Node ${process.version}`;
say(small ? `${machine}. A short trial: its figures prove nothing.` : machine);
const rows = [];
for (const name of names) {
  rows.push(await runRow(name, small, earlier));
  say(describe(rows.at(-1), beside));
}
await undoAll();
if (json) console.log(JSON.stringify({ machine, small, beside, rows }, null, 2));
