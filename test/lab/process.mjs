import { spawn } from "node:child_process";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { identify, signal } from "./cleanup.mjs";
import { isTesting, track } from "./track.mjs";

export const HANG_MS = 270_000;

/** Starts a program in its own process group and collects its output. `env` replaces the environment. */
export function start([file, ...args], { env = process.env, cwd, input } = {}) {
  const child = spawn(file, args, { env, cwd, detached: true });
  const forget = child.pid ? track({ process: identify(child.pid) }) : async () => {};
  const handle = { pid: child.pid, stdout: "", stderr: "", output: "", running: true };
  for (const stream of ["stdout", "stderr"]) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      handle[stream] += text;
      handle.output += text;
    });
  }
  child.stdin.on("error", () => {}).end(input);
  handle.exited = new Promise((resolve, reject) => {
    child.on("error", reject);
    child.on("exit", (exitCode, signalName) => {
      handle.running = false;
      const finish = () => {
        const { stdout, stderr, output } = handle;
        resolve({ exitCode, signal: signalName, stdout, stderr, output, json: () => JSON.parse(stdout) });
      };
      // An orphan may keep the pipes open for ever.
      const timer = setTimeout(() => setImmediate(finish), 2000);
      child.on("close", () => {
        clearTimeout(timer);
        finish();
      });
    });
  }).finally(forget);
  /** Signals the process alone, not its children. */
  handle.kill = (name = "SIGKILL") => {
    if (handle.running) signal(child.pid, name);
  };
  handle.stop = async (name = "SIGTERM") => {
    handle.kill(name);
    const timer = setTimeout(forget, 30_000);
    return handle.exited.finally(() => clearTimeout(timer));
  };
  return handle;
}

/** Runs a program to its end. A non-zero exit is a result, not an error. A hang is one, before the test's own deadline. */
export async function run(argv, { timeoutMs = HANG_MS, ...options } = {}) {
  const handle = start(argv, options);
  let hung = false;
  const timer = setTimeout(() => {
    hung = handle.running;
    handle.kill();
  }, timeoutMs);
  const result = await handle.exited.finally(() => clearTimeout(timer));
  if (hung) throw new Error(`${argv.join(" ")} still ran after ${timeoutMs / 1000} s:\n${result.output}`);
  return result;
}

/** Passes a successful result on, and throws with the program's output otherwise. */
export function succeeded(result, what) {
  if (result.exitCode === 0) return result;
  throw new Error(`${what} ended with ${result.signal ?? result.exitCode}:\n${result.output}`);
}

/** Runs a program that has to succeed, and gives its trimmed stdout. */
export async function must(argv, options) {
  return succeeded(await run(argv, options), argv.join(" ")).stdout.trim();
}

/** Waits until `condition` gives something truthy, and returns that. Throwing counts as "not yet". */
export async function until(condition, { timeoutMs = 120_000, intervalMs = 100, what = String(condition) } = {}) {
  const deadline = performance.now() + timeoutMs;
  for (let waitMs = 20; ; waitMs = Math.min(waitMs * 2, intervalMs)) {
    const beganMs = performance.now();
    let cause;
    try {
      const value = await condition();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline) throw new Error(`Timed out waiting for ${what}`, { cause });
    // A condition that starts a program would otherwise take the processor from what it is waiting for.
    await sleep(Math.max(waitMs, Math.min((isTesting() ? 5 : 2) * (performance.now() - beganMs), 1000)));
  }
}

/** Waits for a server to be ready, and fails with its output as soon as it dies instead. */
export async function untilReady(server, what, isReady) {
  await until(() => !server.running || isReady(), { what });
  if (!server.running) throw new Error(`${what} did not start:\n${(await server.exited).output}`);
  return server;
}

/** A free loopback port below the range that outgoing connections use, so it is still free after a restart. */
export async function freePort() {
  for (;;) {
    const port = 12_000 + Math.floor(Math.random() * 20_000);
    const server = createServer();
    const isFree = await new Promise((resolve) => {
      server.on("error", () => resolve(false)).listen(port, "127.0.0.1", () => server.close(() => resolve(true)));
    });
    if (isFree) return port;
  }
}
