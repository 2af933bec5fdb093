import { fstatSync } from "node:fs";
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
  readonly login?: boolean;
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
    .option("--login", "print the line that logs in with it, in place of the token")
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
  if (flags.json) return print(flags, created, "");
  const log = commandLog();
  const forTeammate = "A teammate needs only this line. It logs in once, within an hour:";
  if (flags.login && created.login) {
    log.info(`The token ${name} ${life}. ${forTeammate}`);
    return print(flags, created, created.login);
  }
  log.info(`The token ${name} ${life}. The hub keeps only its hash, so save it now:`);
  print(flags, created, created.token);
  if (!created.login) return;
  if (!isStderrPrivate())
    return log.info("With --login, this prints a line that logs a teammate in: `echo … | tugd login`.");
  log.info(forTeammate);
  process.stderr.write(`${printable(created.login)}\n`);
}

/** A script takes the token from stdout, and leaves stderr to a log that others read. A CI job's log may be a terminal. */
function isStderrPrivate(): boolean {
  const [out, error] = [fstatSync(1), fstatSync(2)];
  const hasToken = out.ino !== 0 && out.dev === error.dev && out.ino === error.ino;
  return !process.env.CI && (process.stderr.isTTY || hasToken);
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
