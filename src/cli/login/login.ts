import type { Command } from "commander";
import { decodeText, tokenIn } from "../../core/decode.ts";
import { formatAge } from "../../core/duration.ts";
import { isFailure, messageOf } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import type { Server } from "../../platform/http/http.ts";
import { decodeLogin, isLoginLine, type Login, type Whoami } from "../../protocol/login.ts";
import { rightsInWords } from "../../protocol/rights.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { signInApi } from "../../protocol/routes/sign-in.ts";
import { SESSION_PREFIX } from "../../protocol/sign-in.ts";
import { type CommandModule, commandLog, type JsonFlag, print, readUnseen, runnable, table } from "../command.ts";
import {
  accessOptions,
  givenToken,
  hidden,
  hubAccess,
  hubServer,
  type OperatorFlags,
  operatorCommand,
  withAccess,
} from "../operator/connect.ts";
import { usage } from "../usage.ts";
import {
  CONTEXT_NAME,
  type Context,
  type Contexts,
  changeContexts,
  isHubUrl,
  isSameHub,
  readContexts,
  requireContext,
} from "./contexts.ts";

interface LoginFlags extends OperatorFlags {
  readonly name?: string;
  readonly browser?: boolean;
}

const END_SESSION_MS = 5000;

export const login: CommandModule = {
  define(command) {
    runnable(
      command,
      "tugd login https://hub.example.com   # in a browser, if the hub has a sign-in provider",
      "tugd login   # then paste the line from `tugd token create`",
      "tugd login https://hub.example.com:8770 --hub-ca hub/ca.pem --token-file hub/admin.token",
    )
      .argument("[url]", "the hub's address; you sign in, or a token is asked for, or read from stdin")
      .option("--browser", "sign in with a browser on this machine")
      .option("--no-browser", "sign in with a browser elsewhere, and paste its code (the default over SSH)")
      .option("--name <name>", "the context's name (default: TOKEN@HOST)")
      .action(logIn);
    for (const option of accessOptions()) command.addOption(option);
  },
};

async function logIn(address: string | undefined, flags: LoginFlags): Promise<void> {
  // Not quoted: it may be a token in the wrong place.
  if (address !== undefined && !isHubUrl(address)) {
    throw usage(
      "That is not a hub's address.",
      "Write it like https://hub.example.com:8770. A token or a line goes on stdin.",
    );
  }
  if (flags.name !== undefined && !CONTEXT_NAME.test(flags.name)) {
    throw usage(`${JSON.stringify(flags.name)} cannot name a context.`, "Use letters, digits and `.-_@:`.");
  }
  // A line and a sign-in work once, so whatever could keep their token from being saved has to fail first.
  const serverAt = async (url: string, line?: Login): Promise<Server> => {
    const { all } = await changeContexts((before) => requireFreeName(before, flags.name, url));
    // TUGD_HUB_CA may be left over from another hub.
    const own = line?.ca && flags.hubCa === process.env.TUGD_HUB_CA ? { ...flags, hubCa: "" } : flags;
    return hubServer(own, line ?? all.findLast(({ hub }) => isSameHub(hub, url)));
  };
  const given = await credentialFor(address, flags, serverAt);
  const line = typeof given === "string" ? undefined : given;
  const url = (address ?? line?.hub)?.replace(/\/+$/, "");
  if (!url) throw usage("A token does not say which hub it is for.", "Run `tugd login URL`.");
  const server = await serverAt(url, line);
  const token =
    typeof given === "string"
      ? given
      : await withAccess({ url, server, token: hidden(given.code) }, async (hub) => {
          return (await hub.call(hubApi.login, { body: { code: given.code } })).token;
        });
  const me = await withAccess({ url, server, token: hidden(token) }, (hub) => hub.call(hubApi.whoami));

  const { host, pathname, protocol } = new URL(url);
  const usual = `${me.name}@${host}${pathname.replace(/\/$/, "")}`;
  const name = flags.name ?? usual.replace(/[^\w.:@[\]-]/g, "-").replace(/^[^a-z0-9]+/i, "");
  const insecure_http = (protocol === "http:" && server.insecureHttp) || undefined;
  const context: Context = { name, hub: url, token, ca: server.ca, insecure_http };
  let replaced: Context | undefined;
  await changeContexts((before) => {
    replaced = before.all.find((one) => one.name === name && one.token !== token);
    return { current: name, all: [...before.all.filter((one) => one.name !== name), context] };
  });
  if (replaced?.token.startsWith(SESSION_PREFIX)) await endSession(replaced);
  warnOfVariables(context);
  print(
    flags,
    { context: name, hub: url, ...me },
    `Logged in to ${url} as ${me.name} (${rightsOf(me)})${me.session ? `, for ${lifeOf(me)}` : ""}. The context is ${name}.`,
  );
}

function lifeOf({ expires_at, now }: Whoami): string {
  // To the nearest minute, so that a new session of twelve hours does not show as one of eleven.
  const leftMs = (expires_at ?? now) - now;
  return formatAge(leftMs < 60_000 ? leftMs : Math.round(leftMs / 60_000) * 60_000);
}

/** A token or a session, or what a login line holds. */
async function credentialFor(
  address: string | undefined,
  flags: LoginFlags,
  serverAt: (url: string) => Promise<Server>,
): Promise<string | Login> {
  const mustSignIn = flags.browser !== undefined;
  if (mustSignIn && (!address || flags.tokenFile !== undefined))
    throw usage("To sign in takes the hub's address, and no token.", "Run `tugd login URL`.");
  const { TUGD_HUB } = process.env;
  const isForThisHub = address !== undefined && (!TUGD_HUB || isSameHub(TUGD_HUB.trim(), address));
  const token = !mustSignIn && (flags.tokenFile !== undefined || isForThisHub) && (await givenToken(flags));
  if (token) return token;
  // A script that has lost its token must fail, and not wait for a browser.
  const maySignIn = address && (process.stdin.isTTY || mustSignIn);
  const text =
    (maySignIn && (await throughProvider(address, await serverAt(address), flags))) ||
    decodeText(await readUnseen(address ? "the token" : "the line from `tugd token create`"));
  if (isLoginLine(text)) return decodeLogin(text);
  const word = tokenIn(text);
  if (word?.startsWith("tugd_op_") || word?.startsWith(SESSION_PREFIX)) return word;
  throw usage(
    text.trim() === "" ? "No token or login line was given." : "That is neither a token nor a login line.",
    "Paste what `tugd token create` printed, give --token-file, or sign in with --browser. The first token is admin.token in the hub's data folder.",
  );
}

/** Gives nothing where a token is the only way in. */
async function throughProvider(url: string, server: Server, { browser }: LoginFlags): Promise<string | undefined> {
  const { hasBrowser, signIn } = await import("./browser.ts");
  return withAccess({ url, server, token: new Secret("none") }, async (hub) => {
    const { provider } = await hub.call(signInApi.offer);
    if (!provider && browser === undefined) return undefined;
    return signIn(hub, provider?.label ?? "", browser ?? hasBrowser()).catch((error: unknown) => {
      if (browser !== undefined || !isFailure(error, "PROVIDER_UNAVAILABLE", "CONFIG_INVALID")) throw error;
      commandLog().warn(error.detail);
      return undefined;
    });
  });
}

function requireFreeName(contexts: Contexts, name: string | undefined, url: string): Contexts {
  const other = contexts.all.find((context) => context.name === name && !isSameHub(context.hub, url));
  if (!other) return contexts;
  throw usage(`The context ${name} is for ${other.hub}.`, `Give another --name, or run \`tugd logout ${name}\` first.`);
}

function warnOfVariables({ hub, token }: Context): void {
  const { TUGD_HUB, TUGD_TOKEN } = process.env;
  const winning = [
    TUGD_HUB !== undefined && !isSameHub(TUGD_HUB.trim(), hub) && "TUGD_HUB",
    TUGD_TOKEN !== undefined && tokenIn(TUGD_TOKEN) !== token && "TUGD_TOKEN",
  ].filter(Boolean);
  if (winning.length > 0)
    commandLog().warn(`This shell's variables win over the context. Run \`unset ${winning.join(" ")}\`.`);
}

function rightsOf({ rights }: Whoami): string {
  return rights.map(rightsInWords).join("; ");
}

/** Gives nothing if the session is over, and else why it is not. */
async function endSession(context: Context): Promise<string | undefined> {
  const access = { url: context.hub, token: hidden(context.token), server: await hubServer({}, context) };
  const input = { params: { id: "current" }, timeoutMs: END_SESSION_MS };
  return withAccess(access, (hub) => hub.call(signInApi.endSession, input)).then(
    () => undefined,
    (error: unknown) => (isFailure(error, "UNAUTHENTICATED") ? undefined : messageOf(error)),
  );
}

export const logout: CommandModule = {
  define(command) {
    runnable(command, "tugd logout")
      .argument("[context]", "a name from `tugd context list` (default: the one in use)")
      .action(async (given: string | undefined, flags: JsonFlag) => {
        const contexts = await readContexts();
        const context = requireContext(contexts, given ?? contexts.current);
        const { name, hub } = context;
        const isSession = context.token.startsWith(SESSION_PREFIX);
        const problem = isSession ? await endSession(context) : undefined;
        const rest = !isSession
          ? "Copies of its token work until `tugd token revoke`."
          : problem
            ? `Its session goes on until it expires, or until \`tugd session revoke\`: ${problem}`
            : "Its session has ended.";
        await changeContexts(({ current, all }) => ({
          current: current === name ? undefined : current,
          all: all.filter((context) => context.name !== name),
        }));
        print(
          flags,
          { context: name, hub, logged_out: true, ...(isSession && { session_ended: !problem }) },
          `Removed the context ${name} from this machine. ${rest}`,
        );
      });
  },
};

export const whoami: CommandModule = {
  define(command) {
    operatorCommand(command, "tugd whoami").action(async (flags: OperatorFlags) => {
      const access = await hubAccess(flags);
      const me = await withAccess(access, (hub) => hub.call(hubApi.whoami));
      const rows = [
        ["role", rightsOf(me)],
        ...(me.session
          ? [
              ["groups", me.session.groups.join(", ") || "none"],
              ["session", me.session.id],
            ]
          : []),
        ["expires", me.expires_at === null ? "never" : `in ${lifeOf(me)}`],
        ["hub", `${access.url}, version ${me.hub_version}`],
        ["from", access.context ? `the context ${access.context}` : (flags.tokenFile ?? "TUGD_TOKEN")],
      ];
      print(
        flags,
        { context: access.context ?? null, hub: access.url, ...me },
        table([me.session ? "person" : "token", me.name], rows),
      );
    });
  },
};

export const context: CommandModule = {
  define(command: Command) {
    command.addHelpText("after", "\nExample:\n  tugd context list");
    runnable(command.command("list"), "tugd context list").description("List your logins").action(listContexts);
    runnable(command.command("use <name>"), "tugd context use ada@hub.example.com:8770")
      .description("Send commands to this login's hub from now on")
      .action(async (name: string, flags: JsonFlag) => {
        const chosen = requireContext(await readContexts(), name);
        await changeContexts(({ all }) => ({ current: name, all }));
        warnOfVariables(chosen);
        print(flags, { context: name, hub: chosen.hub }, `Commands now go to ${chosen.hub}, with the context ${name}.`);
      });
  },
};

async function listContexts(flags: JsonFlag): Promise<void> {
  const { current, all } = await readContexts();
  const contexts = all.map(({ name, hub, ca }) => ({ name, hub, current: name === current, own_ca: ca !== undefined }));
  const inUse = all.find(({ name }) => name === current);
  if (inUse) warnOfVariables(inUse);
  const rows = contexts.map((one) => [one.current ? "*" : "", one.name, one.hub]);
  const none = "You are not logged in to any hub. Run `tugd login`.";
  print(flags, { contexts }, rows.length > 0 ? table(["", "NAME", "HUB"], rows) : none);
}
