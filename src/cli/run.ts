import { Command, CommanderError } from "commander";
import { Failure, toFailure } from "../core/failure.ts";
import { EXIT } from "../core/failures/policy.ts";
import { VERSION } from "../core/version.ts";
import { beginCommand, hasPrinted, print, printFailure, redactor } from "./command.ts";
import { markUntypicalRun } from "./typical-run.ts";

export function createProgram(): Command {
  return new Command("tugd")
    .description("Keeps Docker Compose stacks running on Linux hosts.")
    .version(VERSION)
    .enablePositionalOptions()
    .showHelpAfterError("Add --help to see the usage and an example.")
    .exitOverride();
}

/** Runs the command line. A command throws a `Failure` or sets `process.exitCode`; it never exits by itself. */
export async function runProgram(build: () => Promise<Command>, args: readonly string[]): Promise<void> {
  beginCommand();
  const json = args.slice(0, args.includes("--") ? args.indexOf("--") : undefined).includes("--json");
  // A reader such as `head` may leave early; that must not end a deploy half-way.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => undefined);
  process.on("uncaughtException", (error) => {
    showFailure(error, json);
    process.exit();
  });
  try {
    await (await build()).parseAsync(args, { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) return showFailure(error, json);
    // Help or a slip in the usage, so the command itself never ran.
    if (/^[a-z]/.test(args[0] ?? "")) markUntypicalRun();
    process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.usage;
    if (json && error.exitCode !== 0) printJson(new Failure("USAGE", error.message.replace(/^error: /, "")));
  }
}

function showFailure(error: unknown, json: boolean): void {
  const failure = toFailure(error);
  printFailure(failure, (process.env.TUGD_DEBUG && error instanceof Error && error.stack) || "");
  if (json) printJson(failure);
  process.exitCode = failure.policy.exitCode;
}

function printJson(failure: Failure): void {
  if (!hasPrinted())
    print({ json: true }, { ok: false, code: failure.code, detail: redactor.redact(failure.detail) }, "");
}
