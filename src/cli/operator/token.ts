import { type Command, Option } from "commander";
import { formatAge, parseDurationMs } from "../../core/duration.ts";
import { printable } from "../../core/text.ts";
import { ROLES, type Role } from "../../protocol/operator.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { commandLog, print, repeatable, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { age } from "./format.ts";

interface CreateFlags extends OperatorFlags {
  readonly role: Role;
  readonly env?: readonly string[];
  readonly stack?: readonly string[];
  readonly privileged?: boolean;
  readonly expires: string;
}

export function define(command: Command): void {
  const example = "tugd token create ci --role deployer --env prod --stack shop --expires 90d";
  command.addHelpText("after", `\nExample:\n  ${example}`);
  operatorCommand(command.command("create"), example)
    .description("Make a token, and show it once, with a line that logs in with it")
    .argument("<name>", "its name in the event log")
    .addOption(new Option("--role <role>", "what it may do").choices(ROLES).makeOptionMandatory())
    .option("--env <env>", "limit it to this environment (repeatable)", repeatable)
    .option("--stack <name>", "limit it to this stack (repeatable)", repeatable)
    .option("--privileged", "let it deploy, roll back or exec in stacks that have allow_privileged")
    .option("--expires <duration>", "how long it works, or `never`", "365d")
    .action(create);
  operatorCommand(command.command("list"), "tugd token list").description("List the tokens").action(list);
  operatorCommand(command.command("revoke <name>"), "tugd token revoke ci")
    .description("End a token")
    .action(async (name: string, flags: OperatorFlags) => {
      await withHub(flags, (hub) => hub.call(hubApi.revokeToken, { params: { name } }));
      print(flags, { name, revoked: true }, `Revoked ${name}.`);
    });
}

async function create(name: string, flags: CreateFlags): Promise<void> {
  const expires_in_s = flags.expires === "never" ? undefined : parseDurationMs(flags.expires) / 1000;
  const body = {
    name,
    role: flags.role,
    envs: flags.env,
    stacks: flags.stack,
    privileged: flags.privileged,
    expires_in_s,
  };
  const created = await withHub(flags, (hub) => hub.call(hubApi.createToken, { body }));
  const life = expires_in_s ? `expires in ${flags.expires}` : "never expires";
  if (!flags.json) commandLog().info(`The token ${name} ${life}. The hub keeps only its hash, so save it now:`);
  print(flags, created, created.token);
  // A CI job takes the token from stdout, and keeps stderr in a log that others read.
  if (flags.json || !created.login || (process.env.CI && !process.stderr.isTTY)) return;
  commandLog().info("A teammate needs only this line. It logs in once, within an hour:");
  process.stderr.write(`${printable(created.login)}\n`);
}

async function list(flags: OperatorFlags): Promise<void> {
  const reply = await withHub(flags, (hub) => hub.call(hubApi.listTokens));
  const rows = reply.tokens.map((token) => [
    token.name,
    token.role !== "admin" && token.privileged ? `${token.role}, privileged` : token.role,
    token.envs.join(",") || "all",
    token.stacks.join(",") || "all",
    token.state,
    token.state !== "active"
      ? "-"
      : token.expires_at === null
        ? "never"
        : `in ${formatAge(token.expires_at - reply.now)}`,
    age(reply.now, token.created_at),
    token.created_by,
  ]);
  print(flags, reply, table(["NAME", "ROLE", "ENVS", "STACKS", "STATE", "EXPIRES", "AGE", "BY"], rows));
}
