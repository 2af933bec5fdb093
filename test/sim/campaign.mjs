// Builds the simulation, and runs seeds in processes of their own: each replaces Node's timers and randomness.
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { bundleForBrowser } from "../../packaging/browser-bundle.mjs";
import { findProgram } from "../lab/components.mjs";

const root = fileURLToPath(new URL("../..", import.meta.url));
/** The SQLite driver frees memory late, so a process is given no more than this many. Its first 100 or so are slow. */
const SEEDS_PER_PROCESS = 2000;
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
      builder.onResolve({ filter: /\/stored-file\.ts$/ }, ({ importer }) =>
        importer.startsWith(join(root, "src")) ? { path: join(root, "test/sim/host/stored-file.ts") } : undefined,
      );
      builder.onResolve({ filter: /\/websocket\.ts$/ }, ({ importer }) =>
        importer.endsWith("agent/hub-link.ts") ? { path: join(root, "test/sim/streams.ts") } : undefined,
      );
      // Kysely freezes each node of each query, only to guard against its own mistakes.
      builder.onLoad({ filter: /\/kysely\/.*\/object-utils\.js$/ }, ({ path }) => ({
        contents: readFileSync(path, "utf8").replace("Object.freeze(obj)", "obj"),
      }));
      if (edits.length === 0) return;
      builder.onLoad({ filter: /\/src\/.*\.ts$/ }, ({ path }) => {
        const own = edits.filter(({ file }) => join(root, file) === path);
        return own.length > 0 ? { contents: own.reduce(edited, readFileSync(path, "utf8")), loader: "ts" } : undefined;
      });
    },
  };
}

/** In `to`, `REMOVED` is true only in the runs that go `without` the edit's rule, so that one build serves for all. */
function edited(source, { rule, file, from, to }) {
  if (!source.includes(from)) throw new Error(`${file} no longer has the code to remove: ${from}`);
  if (!to.includes("REMOVED")) throw new Error(`This edit of ${file} must depend on REMOVED: ${to}`);
  return source.replace(from, () =>
    to.replaceAll("REMOVED", () => `(globalThis.removedRule === ${JSON.stringify(rule)})`),
  );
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
  const program = join(dir, "sim.cjs");
  await bundle("test/sim/main.ts", program, edits);
  const simulation = simulationOf(program);
  return { ...simulation, remove: () => simulation.stop().finally(() => rmSync(dir, { recursive: true })) };
}

/** Its processes are kept from one `run` to the next, until `stop`. */
export function simulationOf(program) {
  const idle = [];

  /** Gives a result for each seed, in order. `onResult` can end the campaign by giving true. */
  async function run(seeds, { processes = availableParallelism(), onResult = () => false, ...order } = {}) {
    const waiting = [...seeds];
    const results = [];
    async function work() {
      while (waiting.length > 0) {
        const simulator = idle.pop() ?? startSimulator(program);
        const result = await simulator.run({ ...order, seed: waiting.shift() }).catch((error) => {
          waiting.length = 0;
          throw error;
        });
        results.push(result);
        if (onResult(result)) waiting.length = 0;
        if (simulator.isSpent()) await simulator.stop();
        else idle.push(simulator);
      }
    }
    await Promise.all(Array.from({ length: processes }, work));
    return results.sort((a, b) => a.seed - b.seed);
  }

  return { run, stop: () => Promise.all(idle.splice(0).map((simulator) => simulator.stop())) };
}

function startSimulator(program) {
  // A seed takes a third less time there than on Node 20.
  const execPath = findProgram("node-26") ?? process.execPath;
  const child = fork(program, { execPath, execArgv: V8_FLAGS, stdio: ["ignore", "inherit", "inherit", "ipc"] });
  const exited = once(child, "exit");
  let runs = 0;
  return {
    isSpent: () => runs >= SEEDS_PER_PROCESS,
    async run(order) {
      runs++;
      child.send(order);
      const died = exited.then(([code, signal]) => {
        throw new Error(`The simulation ended with ${code ?? signal} in seed ${order.seed}.`);
      });
      return (await Promise.race([once(child, "message"), died]))[0];
    },
    stop() {
      child.kill();
      return exited;
    },
  };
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
