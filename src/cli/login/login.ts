import type { Command } from "commander";
import { decodeText, tokenIn } from "../../core/decode.ts";
import { formatAge } from "../../core/duration.ts";
import { decodeLogin, isLoginLine, type Login, type Whoami } from "../../protocol/login.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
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
}

export const login: CommandModule = {
  define(command) {
    runnable(
      command,
      "tugd login   # then paste the line from `tugd token create`",
      "tugd login https://hub.example.com:8770 --hub-ca hub/ca.pem --token-file hub/admin.token",
    )
      .argument("[url]", "the hub's address; its token is asked for, or read from stdin")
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
  const given = await credentialFor(address, flags);
  const line = typeof given === "string" ? undefined : given;
  const url = (address ?? line?.hub)?.replace(/\/+$/, "");
  if (!url) throw usage("A token does not say which hub it is for.", "Run `tugd login URL`.");

  // A line works once, so whatever could keep its token from being saved has to fail first.
  const { all } = await changeContexts((before) => requireFreeName(before, flags.name, url));
  // TUGD_HUB_CA may be left over from another hub.
  const known = line ?? all.findLast(({ hub }) => isSameHub(hub, url));
  const server = await hubServer(
    line?.ca && flags.hubCa === process.env.TUGD_HUB_CA ? { ...flags, hubCa: "" } : flags,
    known,
  );
  const token =
    typeof given === "string"
      ? given
      : await withAccess({ url, server, token: hidden(given.code) }, async (hub) => {
          return (await hub.call(hubApi.login, { body: { code: given.code } })).token;
        });
  const me = await withAccess({ url, server, token: hidden(token) }, (hub) => hub.call(hubApi.whoami));

  const { host, pathname, protocol } = new URL(url);
  const name = flags.name ?? `${me.name}@${host}${pathname.replace(/\/$/, "")}`.replace(/[^\w.:@[\]-]/g, "-");
  const insecure_http = (protocol === "http:" && server.insecureHttp) || undefined;
  const context: Context = { name, hub: url, token, ca: server.ca, insecure_http };
  await changeContexts((before) => ({
    current: name,
    all: [...before.all.filter((one) => one.name !== name), context],
  }));
  warnOfVariables(context);
  print(
    flags,
    { context: name, hub: url, ...me },
    `Logged in to ${url} as ${me.name} (${rightsOf(me)}). The context is ${name}.`,
  );
}

/** A token, or what a login line holds. */
async function credentialFor(address: string | undefined, flags: LoginFlags): Promise<string | Login> {
  const { TUGD_HUB } = process.env;
  const isForThisHub = address !== undefined && (!TUGD_HUB || isSameHub(TUGD_HUB.trim(), address));
  const token = (flags.tokenFile !== undefined || isForThisHub) && (await givenToken(flags));
  if (token) return token;
  const text = decodeText(await readUnseen(address ? "the token" : "the line from `tugd token create`"));
  if (isLoginLine(text)) return decodeLogin(text);
  const word = tokenIn(text);
  if (word?.startsWith("tugd_op_")) return word;
  throw usage(
    text.trim() === "" ? "No token or login line was given." : "That is neither a token nor a login line.",
    "Paste what `tugd token create` printed, or give --token-file. The first token is admin.token in the hub's data folder.",
  );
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

function rightsOf({ role, privileged, envs, stacks }: Whoami): string {
  const parts = [
    role === "deployer" && privileged ? "privileged deployer" : role,
    envs.length > 0 && `in ${envs.join(", ")}`,
    stacks.length > 0 && `for ${stacks.join(", ")}`,
  ];
  return parts.filter(Boolean).join(" ");
}

export const logout: CommandModule = {
  define(command) {
    runnable(command, "tugd logout")
      .argument("[context]", "a name from `tugd context list` (default: the one in use)")
      .action(async (given: string | undefined, flags: JsonFlag) => {
        const contexts = await readContexts();
        const { name, hub } = requireContext(contexts, given ?? contexts.current);
        await changeContexts(({ current, all }) => ({
          current: current === name ? undefined : current,
          all: all.filter((context) => context.name !== name),
        }));
        print(
          flags,
          { context: name, hub, logged_out: true },
          `Removed the context ${name} from this machine. Copies of its token work until \`tugd token revoke\`.`,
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
        ["expires", me.expires_at === null ? "never" : `in ${formatAge(me.expires_at - me.now)}`],
        ["hub", `${access.url}, version ${me.hub_version}`],
        ["from", access.context ? `the context ${access.context}` : (flags.tokenFile ?? "TUGD_TOKEN")],
      ];
      print(flags, { context: access.context ?? null, hub: access.url, ...me }, table(["token", me.name], rows));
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
