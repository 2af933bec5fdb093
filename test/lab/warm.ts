import { type ChildProcess, fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { identify } from "./cleanup.mjs";
import { type RunOptions, tugdArgv, tugdPath } from "./cli.ts";
import { HANG_MS, run } from "./process.mjs";
import { isTesting, track } from "./track.mjs";

/** What a command leaves for the end of its process, such as idle connections, piles up. */
const COMMANDS_PER_PROCESS = 200;

const idle: { child: ChildProcess; commands: number }[] = [];

function hold(child: ChildProcess, how: "ref" | "unref") {
  for (const handle of [child, child.channel, child.stdout, child.stderr]) handle?.[how]();
}

function startOne() {
  const options = { env: {}, execArgv: [], detached: true };
  const stdio = ["ignore", "pipe", "pipe", "ipc"];
  return { child: fork(join(import.meta.dirname, "warm-tugd.cjs"), [tugdPath], { ...options, stdio }), commands: 0 };
}

/** Gives the output of one command, and its exit code once both streams have ended with the mark. */
function ask(child: ChildProcess, command: object, timeoutMs: number) {
  const endMark = randomUUID();
  const ending = new RegExp(`${endMark}(\\d+)\n`, "g");
  const seen = { stdout: "", stderr: "", output: "" };
  return new Promise((resolve, reject) => {
    const finish = (exitCode: number | null, signal: string | null) => {
      clearTimeout(timer);
      child.off("close", finish);
      for (const stream of [child.stdout, child.stderr]) stream.removeAllListeners("data");
      const [stdout, stderr, output] = Object.values(seen).map((text) => text.replace(ending, ""));
      resolve({ exitCode, signal, stdout, stderr, output, json: () => JSON.parse(stdout) });
    };
    const timer = setTimeout(
      () => reject(new Error(`still ran after ${timeoutMs / 1000} s:\n${seen.output}`)),
      timeoutMs,
    );
    child.once("close", finish);
    for (const stream of ["stdout", "stderr"]) {
      child[stream].setEncoding("utf8").on("data", (text: string) => {
        seen[stream] += text;
        seen.output += text;
        const codes = [seen.stdout, seen.stderr].map((all) => [...all.matchAll(ending)][0]?.[1]);
        if (codes.every(Boolean)) finish(Number(codes[0]), null);
      });
    }
    child.send({ ...command, endMark });
  });
}

/** Runs the built CLI like `run`, in a process that has run it before, unless the command needs one of its own. */
export async function runWarm(args: string[], options: RunOptions): ReturnType<typeof run> {
  const { env = {}, cwd = process.cwd(), input, timeoutMs = HANG_MS } = options;
  const readByNode = Object.keys(env).some((name) => name.startsWith("NODE_"));
  if (!isTesting() || input !== undefined || readByNode || args[0] === "hub") return run(tugdArgv(args), options);
  const warm = idle.pop() ?? startOne();
  const { child } = warm;
  // An idle one needs no janitor: it ends with its worker.
  const end = track({ process: identify(child.pid) });
  hold(child, "ref");
  try {
    const result = await ask(child, { args, env, cwd }, timeoutMs);
    if (!child.connected || ++warm.commands === COMMANDS_PER_PROCESS) await end();
    else {
      end.forget();
      hold(child, "unref");
      idle.push(warm);
    }
    return result;
  } catch (error) {
    await end();
    throw new Error(`tugd ${args.join(" ")} ${error.message}`);
  }
}
