// Builds the simulation, and runs seeds in processes of their own: each replaces Node's timers and randomness.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { bundleForBrowser } from "../../packaging/browser-bundle.mjs";

const root = fileURLToPath(new URL("../..", import.meta.url));
/** The SQLite driver frees memory late, so a process is given no more than this many. Its first 50 or so are slow. */
const SEEDS_PER_PROCESS = 500;
/** A run is mostly short-lived objects, and its rare paths come up again in later runs. */
const V8_FLAGS = ["--max-semi-space-size=64", "--initial-old-space-size=400", "--no-flush-bytecode"];

function substitutions(edits) {
  return {
    name: "substitutions",
    setup(builder) {
      builder.onResolve({ filter: /^@photostructure\/sqlite$/ }, ({ path }) => ({
        path: createRequire(import.meta.url).resolve(path),
        external: true,
      }));
      builder.onResolve({ filter: /^\.\/sqlite\.ts$/ }, ({ importer }) =>
        importer.endsWith("hub/store/store.ts") ? { path: join(root, "test/sim/hub/database.ts") } : undefined,
      );
      // Kysely freezes each node of each query, only to guard against its own mistakes.
      builder.onLoad({ filter: /\/kysely\/.*\/object-utils\.js$/ }, ({ path }) => ({
        contents: readFileSync(path, "utf8").replace("Object.freeze(obj)", "obj"),
      }));
      builder.onLoad({ filter: /\/(src|sim)\/.*\.ts$/ }, ({ path }) => {
        let contents = readFileSync(path, "utf8");
        for (const { file, from, to } of edits.filter((edit) => join(root, edit.file) === path)) {
          if (!contents.includes(from)) throw new Error(`${file} no longer has the code to remove: ${from}`);
          contents = contents.replace(from, () => to);
        }
        return { contents, loader: "ts" };
      });
    },
  };
}

/** One file that loads nothing late, since simulated time would not wait for that. */
export function bundle(entry, outfile, edits = []) {
  return build({
    entryPoints: [join(root, entry)],
    outfile,
    bundle: true,
    platform: "node",
    target: "node20.19",
    format: "cjs",
    external: ["pg-native"],
    loader: { ".sh": "text" },
    supported: { "dynamic-import": false },
    plugins: [bundleForBrowser, substitutions(edits)],
    logLevel: "error",
  });
}

/** `edits` change the source on its way into this build only. */
export async function buildSimulation(edits = []) {
  const dir = mkdtempSync(join(tmpdir(), "tugd-sim-"));
  const outfile = join(dir, "sim.cjs");
  await bundle("test/sim/main.ts", outfile, edits);
  return { run: (seeds, options) => runSeeds(outfile, seeds, options), remove: () => rmSync(dir, { recursive: true }) };
}

/** Gives a result for each seed, in order. `onResult` can end the campaign by giving true. */
async function runSeeds(program, seeds, { processes = 2, trace = false, steering = {}, onResult = () => false } = {}) {
  const size = Math.min(SEEDS_PER_PROCESS, Math.ceil(seeds.length / processes));
  const options = [`--steering=${JSON.stringify(steering)}`, ...(trace ? ["--trace"] : [])];
  const waiting = [...seeds];
  const results = [];
  const enough = new AbortController();
  async function work() {
    while (waiting.length > 0 && !enough.signal.aborted) {
      const args = [...V8_FLAGS, program, ...options, ...waiting.splice(0, size)];
      const child = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] });
      const exited = once(child, "exit");
      enough.signal.addEventListener("abort", () => child.kill());
      for await (const line of createInterface({ input: child.stdout })) {
        results.push(JSON.parse(line));
        if (onResult(results.at(-1))) enough.abort();
      }
      const [code] = await exited;
      if (code !== 0 && !enough.signal.aborted) throw new Error(`The simulation ended with ${code}.`);
    }
  }
  await Promise.all(Array.from({ length: processes }, work)).finally(() => enough.abort());
  return results.sort((a, b) => a.seed - b.seed);
}

export function seedRange(first, count) {
  return Array.from({ length: count }, (_, at) => first + at);
}

export function summarise(results) {
  const counts = {};
  for (const [name, times] of results.flatMap((result) => Object.entries(result.counts))) {
    counts[name] = (counts[name] ?? 0) + times;
  }
  const crashed = new Set(results.flatMap((result) => result.crashed));
  const runsBySite = new Map();
  for (const { writes } of results) for (const site of writes) runsBySite.set(site, (runsBySite.get(site) ?? 0) + 1);
  const sites = [...runsBySite].map(([site, runs]) => ({ site, runs, crashed: crashed.has(site) }));
  const failures = results.flatMap(({ seed, violation }) =>
    violation ? `seed ${seed} breaks "${violation.invariant}": ${violation.detail}` : [],
  );
  return { counts, failures, sites };
}
