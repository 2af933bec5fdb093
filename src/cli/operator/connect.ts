import { type Command, Option } from "commander";
import { tokenIn } from "../../core/decode.ts";
import { backoffMs } from "../../core/duration.ts";
import { isFailure } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import { systemClock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import { readCa, type Server } from "../../platform/http/http.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { type OperatorClient, operatorClient } from "../../platform/hub/operator.ts";
import { closeIfStillAlive, commandLog, type JsonFlag, redactor, runnable } from "../command.ts";
import { usage } from "../usage.ts";

export interface OperatorFlags extends JsonFlag {
  readonly hub: string;
  readonly tokenFile?: string;
  readonly hubCa?: string;
  readonly insecureHttp?: boolean;
}

/** `runnable`, with the flags that say which hub to call and as whom. */
export function operatorCommand(command: Command, ...examples: string[]): Command {
  const options = [
    new Option("--hub <url>", "the hub's address").env("TUGD_HUB").default("http://127.0.0.1:8770"),
    new Option("--token-file <file>", "holds the token, in place of TUGD_TOKEN"),
    new Option("--hub-ca <file>", "the certificate to trust for the hub").env("TUGD_HUB_CA"),
    new Option("--insecure-http", "allow plain HTTP to another host (env: TUGD_INSECURE_HTTP=1)"),
  ];
  for (const option of options) command.addOption(option.helpGroup("Reaching the hub:"));
  return runnable(command, ...examples);
}

export async function withHub<T>(flags: OperatorFlags, work: (hub: OperatorClient) => Promise<T>): Promise<T> {
  const url = hubUrl(flags.hub.trim());
  const token = await readToken(flags);
  const server: Server = {
    name: "hub",
    unreachable: "HUB_UNAVAILABLE",
    ca: await readCa(systemDisk, flags.hubCa || undefined),
    insecureHttp: flags.insecureHttp || /^(1|true|yes)$/i.test(process.env.TUGD_INSECURE_HTTP ?? ""),
  };
  const http = undiciHttp();
  try {
    return await work(operatorClient(http, server, url, token));
  } finally {
    closeIfStillAlive(http);
  }
}

function hubUrl(text: string): string {
  if (/^https?:\/\//i.test(text) && URL.canParse(text)) return text;
  throw usage(
    `${JSON.stringify(text)} is not a hub's address.`,
    "Write --hub or TUGD_HUB like https://hub.example.com:8770.",
  );
}

async function readToken({ tokenFile }: OperatorFlags): Promise<Secret> {
  const content = tokenFile ? await systemDisk.read(tokenFile) : process.env.TUGD_TOKEN;
  const token = tokenIn(content);
  if (token) {
    redactor.add(token);
    return new Secret(token);
  }
  const fault = content === undefined ? "is missing" : "does not hold a token";
  throw usage(
    `${tokenFile ?? "TUGD_TOKEN"} ${fault}.`,
    "Set TUGD_TOKEN or give --token-file. The first token is admin.token in the hub's data folder.",
  );
}

/** Repeats a read for as long as the hub is away. Gives nothing once `signal` has fired. */
export async function untilAnswered<T>(read: () => Promise<T>, signal: AbortSignal): Promise<T | undefined> {
  for (let attempt = 1; !signal.aborted; attempt++) {
    try {
      return await read();
    } catch (error) {
      if (signal.aborted) break;
      if (!isFailure(error) || !error.temporary) throw error;
      if (attempt === 1) commandLog().warn(`${error.message} Trying again.`);
      const pauseMs = error.retryAfterMs ?? backoffMs(attempt, { firstMs: 500, capMs: 5000 }, Math.random);
      await systemClock.sleep(pauseMs, signal).catch(() => undefined);
    }
  }
  return undefined;
}
