import { type Command, Option } from "commander";
import { tokenIn } from "../../core/decode.ts";
import { backoffMs } from "../../core/duration.ts";
import { type Failure, isFailure } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import { systemClock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import { readCa, type Server } from "../../platform/http/http.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { type OperatorClient, operatorClient } from "../../platform/hub/operator.ts";
import { closeIfStillAlive, commandLog, type JsonFlag, redactor, runnable } from "../command.ts";
import { type Context, type Contexts, contextFor, isSameHub, readContexts, requireContext } from "../login/contexts.ts";
import { usage } from "../usage.ts";

export interface OperatorFlags extends JsonFlag {
  readonly hub?: string;
  readonly tokenFile?: string;
  readonly hubCa?: string;
  readonly insecureHttp?: boolean;
}

/** Which hub to call, and as whom. */
export interface HubAccess {
  readonly url: string;
  readonly token: Secret;
  readonly server: Server;
  /** The context that the token is from, if it is from one. */
  readonly context?: string | undefined;
}

const LOCAL_HUB = "http://127.0.0.1:8770";
const FIRST_TOKEN = "The first token is admin.token in the hub's data folder.";

/** The flags that say how to reach a hub whose address is known. */
export function accessOptions(): Option[] {
  return [
    new Option("--token-file <file>", "holds the token, in place of TUGD_TOKEN"),
    new Option("--hub-ca <file>", "the certificate to trust for the hub").env("TUGD_HUB_CA"),
    new Option("--insecure-http", "allow plain HTTP to another host (env: TUGD_INSECURE_HTTP=1)"),
  ];
}

export function hubOptions(command: Command): Command {
  const address = new Option("--hub <url>", `the hub's address (default: that of \`tugd login\`, else ${LOCAL_HUB})`);
  for (const option of [address.env("TUGD_HUB"), ...accessOptions()])
    command.addOption(option.helpGroup("Reaching the hub:"));
  return command;
}

/** `runnable`, with the flags that say which hub to call and as whom. */
export function operatorCommand(command: Command, ...examples: string[]): Command {
  return runnable(hubOptions(command), ...examples);
}

export async function withHub<T>(flags: OperatorFlags, work: (hub: OperatorClient) => Promise<T>): Promise<T> {
  return withAccess(await hubAccess(flags), work);
}

export async function withAccess<T>(
  { server, url, token }: HubAccess,
  work: (hub: OperatorClient) => Promise<T>,
): Promise<T> {
  const http = undiciHttp();
  try {
    return await work(operatorClient(http, server, url, token));
  } finally {
    closeIfStillAlive(http);
  }
}

/** Each flag or variable wins over the saved context, and a context gives nothing to a hub that is not its own. */
export async function hubAccess(flags: OperatorFlags): Promise<HubAccess> {
  const named = flags.hub === undefined ? undefined : hubUrl(flags.hub);
  const given = await givenToken(flags);
  const contexts = await readContexts().catch((error: unknown): Contexts => {
    // With both given, the file could only have added a CA.
    if (named && given) return { all: [] };
    throw error;
  });
  const usesCurrent = contexts.all.length > 0 && (contexts.current !== undefined || !given);
  const context = named
    ? contextFor(contexts, named)
    : usesCurrent
      ? requireContext(contexts, contexts.current)
      : undefined;
  const url = named ?? context?.hub ?? LOCAL_HUB;
  const token = given ?? context?.token;
  if (!token) throw noToken(url, contexts);
  return {
    url,
    token: hidden(token),
    server: await hubServer(flags, context),
    context: given ? undefined : context?.name,
  };
}

export async function hubServer(flags: OperatorFlags, known?: Pick<Context, "ca" | "insecure_http">): Promise<Server> {
  return {
    name: "hub",
    unreachable: "HUB_UNAVAILABLE",
    ca: (await readCa(systemDisk, flags.hubCa || undefined)) ?? known?.ca,
    insecureHttp:
      flags.insecureHttp || /^(1|true|yes)$/i.test(process.env.TUGD_INSECURE_HTTP ?? "") || known?.insecure_http,
  };
}

export function hubUrl(text: string): string {
  const url = text.trim();
  if (/^https?:\/\//i.test(url) && URL.canParse(url)) return url;
  throw usage(
    `${JSON.stringify(url)} is not a hub's address.`,
    "Write --hub or TUGD_HUB like https://hub.example.com:8770.",
  );
}

export function hidden(token: string): Secret {
  redactor.add(token);
  return new Secret(token);
}

/** An empty one is an error: a script that has lost its own token must not go on with a saved one. */
export async function givenToken({ tokenFile }: OperatorFlags): Promise<string | undefined> {
  const content = tokenFile === undefined ? process.env.TUGD_TOKEN : await systemDisk.read(tokenFile);
  const token = tokenIn(content);
  if (token || (tokenFile === undefined && content === undefined)) return token;
  throw usage(
    `${tokenFile ?? "TUGD_TOKEN"} ${content === undefined ? "is missing" : "does not hold a token"}.`,
    `Correct it, or leave it out to use your \`tugd login\`. ${FIRST_TOKEN}`,
  );
}

function noToken(url: string, { all }: Contexts): Failure {
  const several = all.filter(({ hub }) => isSameHub(hub, url)).map(({ name }) => name);
  if (several.length > 0) {
    return usage(
      `You have several logins to ${url}.`,
      `Choose one with \`tugd context use NAME\`: ${several.join(", ")}.`,
    );
  }
  const elsewhere =
    all.length > 0 ? " A saved token goes only to its own hub, and --hub or TUGD_HUB names another." : "";
  return usage(
    `You are not logged in to ${url}, and TUGD_TOKEN is missing.${elsewhere}`,
    `Run \`tugd login URL\`, or paste the line from \`tugd token create\`. ${FIRST_TOKEN}`,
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
