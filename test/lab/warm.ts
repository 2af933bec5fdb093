import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { identify, isAlive } from "./cleanup.mjs";
import { isolated, type RunOptions, tugdArgv, tugdPath } from "./cli.ts";
import { HANG_MS, run } from "./process.mjs";
import { isTesting, track } from "./track.mjs";

/** What a command leaves for the end of its process, such as idle connections, piles up. */
const COMMANDS_PER_PROCESS = 200;

/** A later command needs the same code again, and no core is free to help with collecting. */
const V8_FLAGS = ["--no-flush-bytecode", "--single-threaded-gc", "--min-semi-space-size=4"];

/** These read their stdin as text, to its end. Any other that is given some gets a real pipe. */
const TAKE_TEXT = ["enroll", "login", "notify", "placement", "secret"];

/** The hub is another bundle, and the daemon tunes V8 for the rest of its process. */
const SERVERS = ["hub", "agent", "endpoint"];

type Inside = (argv: string[]) => string[];

function hold(child: ChildProcess, how: "ref" | "unref") {
  for (const handle of [child, child.channel, child.stdout, child.stderr]) handle?.[how]();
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

function needsOwnProcess(args: string[], { env = {}, input }: RunOptions) {
  const command = args[0] === "help" ? args[1] : args[0];
  const readByNode = Object.keys(env).some((name) => name.startsWith("NODE_"));
  const piped = input !== undefined && !TAKE_TEXT.includes(command);
  return !isTesting() || piped || readByNode || SERVERS.includes(command);
}

/**
 * Runs the built CLI like `run`, in processes that have run it before, unless a command needs one of its own.
 * Those that run `inside` a namespace keep it alive, so they end at `stop` or with the test file.
 */
export function warmProcesses(inside?: Inside) {
  const place: Inside = inside ?? ((argv) => argv);
  const idle: ReturnType<typeof startOne>[] = [];

  function startOne() {
    const [file, ...args] = place([
      process.execPath,
      ...V8_FLAGS,
      join(import.meta.dirname, "warm-tugd.cjs"),
      tugdPath,
    ]);
    const child = spawn(file, args, { env: {}, detached: true, stdio: ["ignore", "pipe", "pipe", "ipc"] });
    return { child, commands: 0, process: identify(child.pid), end: undefined };
  }

  function take() {
    for (let warm = idle.pop(); warm; warm = idle.pop()) if (isAlive(warm.process)) return warm;
    return startOne();
  }

  return {
    async run(args: string[], options: RunOptions = {}): ReturnType<typeof run> {
      if (needsOwnProcess(args, options)) return run(place(tugdArgv(args)), options);
      const { env = {}, cwd = process.cwd(), input = "", timeoutMs = HANG_MS } = options;
      const warm = take();
      const { child } = warm;
      warm.end?.forget();
      warm.end = track({ process: warm.process });
      hold(child, "ref");
      try {
        const result = await ask(child, { args, env, cwd, input: Buffer.from(input).toString("base64") }, timeoutMs);
        if (!child.connected || ++warm.commands === COMMANDS_PER_PROCESS) await warm.end();
        else {
          // An idle one needs no janitor: it ends with its worker.
          if (!inside) warm.end.forget();
          hold(child, "unref");
          idle.push(warm);
        }
        return result;
      } catch (error) {
        await warm.end();
        throw new Error(`tugd ${args.join(" ")} ${error.message}`);
      }
    },
    stop: () => Promise.all(idle.splice(0).map((warm) => warm.end())),
  };
}

export const runWarm = warmProcesses().run;

/** Runs the built CLI with no engine. A non-zero exit is a result, not an error. */
export const tugd = (args: string[], options: RunOptions = {}) => runWarm(args, isolated(options));
