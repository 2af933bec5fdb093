// An admin's commands for the provider, and for the rules that give its groups roles.
import { type Command, Option } from "commander";
import { decodeText } from "../../core/decode.ts";
import { formatAge, parseDurationMs } from "../../core/duration.ts";
import { systemDisk } from "../../platform/disk.ts";
import { readCa } from "../../platform/http/http.ts";
import { ROLES, type Role } from "../../protocol/operator.ts";
import { rightsInWords } from "../../protocol/rights.ts";
import { signInApi } from "../../protocol/routes/sign-in.ts";
import { CLIENT_AUTHS, type Rule, type SignInChange, type SignInSettings, type Whom } from "../../protocol/sign-in.ts";
import { confirmForGood, print, readUnseen, redactor, repeatable, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { usage } from "../usage.ts";
import { endedLines } from "./session.ts";

interface SetFlags extends OperatorFlags {
  readonly clientId: string;
  readonly secretFile?: string;
  readonly publicClient?: boolean;
  readonly clientAuth?: (typeof CLIENT_AUTHS)[number];
  readonly groupsClaim: string;
  readonly scope?: readonly string[];
  readonly ca?: string;
  readonly label?: string;
  readonly dashboardUrl?: string;
  readonly expires: string;
}

interface WhomFlags extends OperatorFlags {
  readonly email?: string;
}

interface AllowFlags extends WhomFlags {
  readonly role: Role;
  readonly env?: readonly string[];
  readonly stack?: readonly string[];
  readonly privileged?: boolean;
  readonly replace?: boolean;
}

export function define(command: Command): void {
  const example = "tugd sign-in set https://id.example.com/realms/acme --client-id tugd";
  command.addHelpText("after", `\nExample:\n  ${example}`);
  operatorCommand(command.command("set"), example)
    .description("Set the provider, all of it anew; the client's secret is asked for, or read from stdin")
    .argument("<issuer>", "the provider's issuer URL")
    .requiredOption("--client-id <id>", "the hub's name at the provider")
    .option("--secret-file <file>", "holds the client's secret")
    .addOption(new Option("--public-client", "the client has no secret").conflicts("secretFile"))
    .addOption(
      new Option("--client-auth <how>", "how to send the secret (default: post, if offered)").choices(CLIENT_AUTHS),
    )
    .option("--groups-claim <claim>", "the claim that names a person's groups", "groups")
    .option("--scope <scope>", "ask for this, in place of email, profile and groups (repeatable)", repeatable)
    .option("--ca <file>", "the certificate to trust for the provider")
    .option("--label <text>", "its name on the dashboard's button (default: its host)")
    .option("--dashboard-url <url>", "where people open the hub (default: its public URL)")
    .option("--expires <duration>", "how long a session lasts", "12h")
    .action(set);
  operatorCommand(command.command("show"), "tugd sign-in show")
    .description("Show the provider, the address to register there, and the rules")
    .action(async (flags: OperatorFlags) => {
      const settings = await withHub(flags, (hub) => hub.call(signInApi.settings));
      print(flags, settings, described(settings));
    });
  forWhom(command, "allow", "tugd sign-in allow developers --role deployer --env staging")
    .description("Give a group a role, besides those that it has")
    .addOption(new Option("--role <role>", "what its members may do").choices(ROLES).makeOptionMandatory())
    .option("--env <env>", "limit that to this environment (repeatable)", repeatable)
    .option("--stack <name>", "limit that to this stack (repeatable)", repeatable)
    .option("--privileged", "let them deploy, roll back or exec in stacks that have allow_privileged")
    .option("--replace", "take away the roles that it has")
    .action(async (group: string | undefined, flags: AllowFlags) => {
      const { role, env: envs, stack: stacks, privileged, replace } = flags;
      const body = { ...whomOf(group, flags), role, envs, stacks, privileged, replace };
      printRules(flags, await withHub(flags, (hub) => hub.call(signInApi.addRule, { body })));
    });
  forWhom(command, "disallow", "tugd sign-in disallow developers")
    .description("Take a group's roles away, and end the sessions that have no other")
    .action(async (group: string | undefined, flags: WhomFlags) => {
      const query = whomOf(group, flags);
      printRules(flags, await withHub(flags, (hub) => hub.call(signInApi.removeRules, { query })));
    });
  operatorCommand(command.command("remove"), "tugd sign-in remove")
    .description("Remove the provider and the rules, and end every session")
    .option("--yes", "do not ask")
    .action(async (flags: OperatorFlags & { readonly yes?: boolean }) => {
      await confirmForGood(flags, "This removes the provider and the rules. Only tokens will work.", "Remove them?");
      const change = await withHub(flags, (hub) => hub.call(signInApi.removeProvider));
      print(flags, change, ["Removed the provider and the rules.", ...endedLines(change)].join("\n"));
    });
}

function forWhom(parent: Command, name: string, example: string): Command {
  return operatorCommand(parent.command(name), example)
    .argument("[group]", "exactly as the provider names it")
    .option("--email <address>", "one person, in place of a group; the provider must have verified the address");
}

function whomOf(group: string | undefined, { email }: WhomFlags): Whom {
  if (group !== undefined && email === undefined) return { kind: "group", name: group };
  if (email !== undefined && group === undefined) return { kind: "email", name: email };
  throw usage("Give either a group or --email.", "`tugd sign-in show` lists the rules.");
}

async function secretOf({ secretFile }: SetFlags): Promise<string> {
  const content = await (secretFile === undefined ? readUnseen("the client's secret") : systemDisk.read(secretFile));
  const secret = decodeText(content ?? "").trim();
  redactor.add(secret);
  if (secret) return secret;
  throw usage(
    secretFile === undefined ? "No secret was given." : `${secretFile} is missing or empty.`,
    "Give the client's secret on stdin or with --secret-file, or add --public-client.",
  );
}

async function set(issuer: string, flags: SetFlags): Promise<void> {
  const scopes = flags.scope?.flatMap((words) => words.split(/[\s,]+/).filter(Boolean));
  const settings = {
    ...{ issuer, client_id: flags.clientId, client_auth: flags.clientAuth, groups_claim: flags.groupsClaim, scopes },
    ...{ ca: await readCa(systemDisk, flags.ca), label: flags.label, dashboard_url: flags.dashboardUrl },
    session_s: parseDurationMs(flags.expires) / 1000,
  };
  const change = await withHub(flags, async (hub) => {
    const client_secret = flags.publicClient ? null : await secretOf(flags);
    return hub.call(signInApi.setProvider, { body: { ...settings, client_secret } });
  });
  print(flags, change, [described(change), ...endedLines(change)].join("\n"));
}

function described({ provider, redirect_uri, rules }: SignInSettings): string {
  if (!provider)
    return `This hub has no sign-in provider. Register a client with the redirect address\n${redirect_uri}\nand run \`tugd sign-in set\`.`;
  const rows = [
    ["client", provider.client_id + (provider.has_secret ? "" : " (public)")],
    ["redirect", redirect_uri],
    ["scopes", provider.scopes.join(" ")],
    ["groups claim", provider.groups_claim],
    ["sessions last", formatAge(provider.session_s * 1000)],
  ];
  return `${table(["issuer", provider.issuer + (provider.own_ca ? " (own CA)" : "")], rows)}\n\n${ruleTable(rules)}`;
}

function ruleTable(rules: readonly Rule[]): string {
  if (rules.length === 0) return "Nobody has a role. Give a group one with `tugd sign-in allow GROUP --role ROLE`.";
  const rows = rules.map((rule) => [rule.kind, rule.name, rightsInWords(rule), rule.created_by]);
  return table(["KIND", "NAME", "ROLE", "BY"], rows);
}

function printRules(flags: OperatorFlags, change: SignInChange): void {
  print(flags, change, [ruleTable(change.rules), ...endedLines(change)].join("\n"));
}
