import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { build, type Plugin } from "esbuild";
import { bundleForBrowser } from "../../packaging/browser-bundle.mjs";
import { attempt } from "../../src/core/attempt.ts";
import { tempDir } from "../lab/files.ts";
import { PAST_MEMORY } from "./child.ts";
import { peakResidentMib } from "./fuzzer.ts";

export interface Caps {
  /** For one input. CPU time, which a loaded machine does not stretch as it does the clock's. */
  readonly cpuS: number;
  readonly heapMib: number;
  /** Buffers are outside the heap. */
  readonly residentMib: number;
}

/** Random inputs, or one that is given. */
export type Order = { name: string; runs: number } | { name: string; input: unknown };

const POLL_MS = 100;
const TICKS_PER_S = 100;

/** Tests find their fixtures by their own address, which a bundle would lose. */
const keepAddresses: Plugin = {
  name: "keep-addresses",
  setup: (bundler) =>
    bundler.onLoad({ filter: /\/(fixtures|cases)\.ts$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replaceAll("import.meta.url", JSON.stringify(pathToFileURL(path))),
      loader: "ts",
    })),
};

const installedSqlite: Plugin = {
  name: "installed-sqlite",
  setup: (bundler) =>
    bundler.onResolve({ filter: /^@photostructure\/sqlite$/ }, ({ path }) => ({
      path: createRequire(import.meta.url).resolve(path),
      external: true,
    })),
};

/** Builds a child for the `fuzzers` that a module of this folder exports. */
function buildFor(module: string, outfile: string) {
  const contents = `import { serve } from "./child.ts"; import { fuzzers } from "${module}"; serve(fuzzers);`;
  const stdin = { contents, resolveDir: fileURLToPath(new URL(".", import.meta.url)) };
  const plugins = [keepAddresses, bundleForBrowser, installedSqlite];
  const forHub = { external: ["pg-native"], loader: { ".sh": "text" }, logLevel: "error" } as const;
  return build({ stdin, outfile, bundle: true, platform: "node", plugins, ...forHub });
}

/** One process for a module's fuzzers, or from a build of their own. After an input has ended it, another starts. */
export async function cappedProcess(module: string | ((outfile: string) => Promise<unknown>), caps: Caps) {
  const home = tempDir({ record: "" });
  const [script, recordFile] = [join(home, "child.cjs"), join(home, "record")];
  await (typeof module === "string" ? buildFor(module, script) : module(script));
  const record = () => readFileSync(recordFile, "utf8").split("\n", 2);
  let child: ChildProcess | undefined;
  let stderr = "";

  function start() {
    const dir = tempDir();
    const node = [process.execPath, "--single-threaded-gc", `--max-old-space-size=${caps.heapMib}`];
    // Through a shell, so that a full heap dumps no core.
    const execArgv = ["-c", 'ulimit -c 0; exec "$@"', "sh", ...node];
    const options = { execPath: "/bin/sh", execArgv, cwd: dir, env: {}, silent: true };
    const started = fork(script, [recordFile, dir, String(caps.residentMib)], options);
    stderr = "";
    started.stdout.resume();
    started.stderr.on("data", (chunk) => (stderr += chunk));
    return started.once("close", () => (child = undefined));
  }

  /** Gives how many inputs ran, or throws with the one at fault. */
  async function run(order: Order): Promise<number> {
    child ??= start();
    const running = child;
    const pastMemory = `It passed ${caps.residentMib} MiB of resident memory.`;
    let verdict: string | undefined;
    let since = { count: undefined, cpuS: 0 };
    const watch = () => {
      const cpuS = cpuSecondsOf(running.pid);
      const [count] = record();
      if (count !== since.count || count === "") since = { count, cpuS };
      if (cpuS - since.cpuS > caps.cpuS) verdict ??= `It passed ${caps.cpuS} s of CPU time.`;
      if (peakResidentMib(running.pid) > caps.residentMib) verdict ??= pastMemory;
      if (verdict) running.kill("SIGKILL");
    };
    // A process that has just ended has nothing in /proc.
    const timer = setInterval(() => attempt(watch), POLL_MS);
    const settled = new AbortController();
    const death = once(running, "close", settled).then(([code, signal]) => {
      if (code === PAST_MEMORY) verdict ??= pastMemory;
      if (stderr.includes("heap out of memory")) verdict ??= `It passed ${caps.heapMib} MiB of heap.`;
      return { fault: verdict ?? `The process ended with ${code ?? signal}: ${stderr}`, replay: record()[1] };
    });
    running.send(order);
    const answer = once(running, "message", settled).then(([message]) => (verdict ? death : message));
    const { ran, fault, replay } = await Promise.race([answer, death]).finally(() => {
      clearInterval(timer);
      settled.abort();
    });
    if (!fault) return ran;
    const quoted = replay?.replaceAll("'", "\\u0027");
    throw new Error(`${fault}\nTo replay it: TUGD_FUZZ_REPLAY='${quoted}' npx vitest run test/fuzz/fuzz.test.ts`);
  }

  async function stop() {
    if (child?.kill("SIGKILL")) await once(child, "close");
  }

  return { run, stop };
}

function cpuSecondsOf(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
  return (Number(fields[11]) + Number(fields[12])) / TICKS_PER_S;
}
