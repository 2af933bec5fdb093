import { parseArgs } from "node:util";

/** What the person who builds can put right. */
export class Refusal extends Error {
  constructor(fact, remedy) {
    super(`${fact}\n${remedy}`);
  }
}

/** Runs a script's `work` with its flags. A refusal or a wrong flag exits 2, with no stack trace. */
export async function command(usage, options, work) {
  try {
    const { values } = parseArgs({ options: { ...options, help: { type: "boolean", short: "h" } } });
    process.umask(0o022);
    console.log(values.help ? `Usage: ${usage}` : await work(values));
  } catch (error) {
    const isUsage = String(error.code).startsWith("ERR_PARSE_ARGS");
    if (!isUsage && !(error instanceof Refusal)) throw error;
    console.error(`error: ${error.message}${isUsage ? `\nUsage: ${usage}` : ""}`);
    process.exitCode = 2;
  }
}
