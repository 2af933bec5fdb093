// `exec` and `run`: this terminal, or these pipes, joined to a command on one node.
import type { Command } from "commander";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { Channel } from "../../platform/channel.ts";
import { exitSchema, STREAM, type TaskOf, type TerminalSize, tell } from "../../protocol/tasks.ts";
import { print } from "../command.ts";
import { usage } from "../usage.ts";
import { sendInput } from "./input.ts";
import { outputsOf, type Place, resultIn, type TaskFlags, taskCommand, withPlaces, written } from "./open.ts";

/** As a shell tells of a command that SIGINT or SIGPIPE has ended. */
const EXIT_BY = { interrupt: 130, closedPipe: 141 };
const MAX_JSON_BYTES = 16 * 2 ** 20;

interface Flags extends TaskFlags {
  readonly tty: boolean;
  readonly user?: string;
  readonly workdir?: string;
  readonly index?: string;
}

function commandIn(command: Command, ...examples: string[]): Command {
  return taskCommand(command, ...examples)
    .showHelpAfterError("Put the command after `--`, and tugd's own flags before it. --help has an example.")
    .argument("<stack>", "the stack's name")
    .argument("<service>", "the service's name")
    .option("-T, --no-tty", "use pipes even on a terminal")
    .option("-u, --user <user>", "run it as this user")
    .option("-w, --workdir <dir>", "run it in this folder");
}

export function define(command: Command): void {
  commandIn(command, "tugd exec shop web --env prod -- sh", "tugd exec shop db --env prod -- pg_dump app > dump.sql")
    .argument("<command...>", "the command, after --")
    .option("--index <number>", "which of the service's running containers", "1")
    .action((stack: string, service: string, words: string[], flags: Flags) =>
      run(flags, { kind: "exec", stack, service, command: words, index: Number(flags.index), ...manner(flags) }),
    );
}

export function defineRun(command: Command): void {
  commandIn(command, "tugd run shop web --env prod -- ./manage migrate")
    .argument("[command...]", "the command, after --; without one, the service's own")
    .action((stack: string, service: string, words: string[], flags: Flags) =>
      run(flags, { kind: "run", stack, service, command: words, ...manner(flags) }),
    );
}

function manner({ tty, json, user, workdir }: Flags): Pick<TaskOf<"run">, "terminal" | "user" | "workdir"> {
  const hasTerminal = tty && !json && process.stdin.isTTY && process.stdout.isTTY;
  return { terminal: hasTerminal ? terminalSize() : undefined, user, workdir };
}

function terminalSize(): TerminalSize {
  return { columns: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
}

function run(flags: Flags, task: TaskOf<"exec" | "run">): Promise<void> {
  const work = async (places: Place[], signal: AbortSignal): Promise<void> => {
    const [place, another] = places;
    if (!place || another) {
      const names = someOf(
        places.map(({ nodeId }) => nodeId ?? ""),
        20,
      );
      throw usage(`${task.stack} runs on several nodes: ${names}.`, "Choose one with --node.");
    }
    try {
      process.exitCode = await attach(flags, place, await place.open(task), task.terminal !== undefined);
    } catch (error) {
      if (!signal.aborted) throw error;
      process.exitCode = EXIT_BY.interrupt;
    }
  };
  return withPlaces(flags, task, work, ({ running }) => running !== null);
}

/** Gives the command's exit code. */
async function attach(flags: Flags, place: Place, channel: Channel, hasTerminal: boolean): Promise<number> {
  const { stdin, stdout, stderr } = process;
  const kept = { stdout: [] as Buffer[], stderr: [] as Buffer[], bytes: 0 };
  const resize = (): void => void tell(channel, { type: "resize", ...terminalSize() });
  // Ctrl-C is then a key like any other, and the container's terminal makes the signal.
  if (hasTerminal) stdin.setRawMode(true);
  if (hasTerminal) stdout.on("resize", resize);
  // Input that cannot be read to its end must not pass for all of it.
  sendInput(channel).catch(channel.close);
  let result: unknown;
  try {
    for await (const output of outputsOf(channel, place)) {
      if (!Buffer.isBuffer(output)) {
        if (output.type === "end") result = output.result;
        continue;
      }
      const [isError, data] = [output[0] === STREAM.stderr, output.subarray(1)];
      if (flags.json) {
        kept[isError ? "stderr" : "stdout"].push(data);
        kept.bytes += data.length;
        if (kept.bytes > MAX_JSON_BYTES)
          throw new Failure("TOO_LARGE", "The command wrote more than --json holds.", { remedy: "Leave --json out." });
      } else if (!(await written(isError ? stderr : stdout, data))) return EXIT_BY.closedPipe;
    }
  } finally {
    channel.close();
    if (hasTerminal) stdin.setRawMode(false);
    stdout.off("resize", resize);
    stdin.destroy();
  }
  const { exit_code } = resultIn(exitSchema, result);
  const texts = { stdout: String(Buffer.concat(kept.stdout)), stderr: String(Buffer.concat(kept.stderr)) };
  print(flags, { ok: exit_code === 0, node_id: place.nodeId, exit_code, ...texts }, "");
  return exit_code;
}
