import type { Command } from "commander";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { commandLog, parsePairs, print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { count } from "./format.ts";

interface Flags extends OperatorFlags {
  readonly env: string;
  readonly stack?: string;
  readonly node?: string;
}

export function define(command: Command): void {
  const example = "tugd var set SITE_NAME=Berlin --env prod --node web1";
  command.addHelpText("after", `\nExample:\n  ${example}`);
  scoped(command.command("set <K=V...>"), example)
    .description("Supply a bundle's `vars`; not for secrets")
    .action((pairs: string[], flags: Flags) => change(flags, parsePairs(pairs)));
  scoped(command.command("unset <name...>"), "tugd var unset SITE_NAME --env prod --node web1")
    .description("Remove values that were set with the same flags")
    .action((names: string[], flags: Flags) => change(flags, Object.fromEntries(names.map((name) => [name, null]))));
  scoped(command.command("list"), "tugd var list --env prod").description("List the values").action(list);
}

function scoped(command: Command, example: string): Command {
  return operatorCommand(command, example)
    .requiredOption("--env <env>", "the environment")
    .option("--stack <name>", "for this stack only")
    .option("--node <node>", "for this node only");
}

async function change(flags: Flags, values: Record<string, string | null>): Promise<void> {
  const body = { stack: flags.stack, node_id: flags.node, values };
  const result = await withHub(flags, (hub) => hub.call(stackApi.setVars, { params: { env: flags.env }, body }));
  for (const warning of result.warnings) commandLog().warn(warning);
  const renewed = result.stacks.map((each) => `${each.stack} gets a new release on ${count(each.node_count, "node")}.`);
  print(flags, result, renewed.join("\n") || "Saved. No node's values have changed.");
}

async function list(flags: Flags): Promise<void> {
  const reply = await withHub(flags, (hub) => hub.call(stackApi.listVars, { params: { env: flags.env } }));
  const reaches = (scope: string | null, asked: string | undefined): boolean => !scope || !asked || scope === asked;
  const vars = reply.vars.filter((each) => reaches(each.stack, flags.stack) && reaches(each.node_id, flags.node));
  const rows = vars.map((each) => [each.name, each.stack ?? "all", each.node_id ?? "all", each.value]);
  print(flags, { vars }, rows.length > 0 ? table(["NAME", "STACK", "NODE", "VALUE"], rows) : "No values are set.");
}
