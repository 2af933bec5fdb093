import type { Command } from "commander";
import { decodeText } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import { assign, type Bindings, parsePrior } from "../../hub/placement/rules/assignment.ts";
import { systemDisk } from "../../platform/disk.ts";
import { type JsonFlag, print, runnable, table } from "../command.ts";
import { usage } from "../usage.ts";

interface AssignFlags extends JsonFlag {
  readonly name: string;
  readonly instances: string;
  readonly nodes: string;
  readonly prior?: string;
  readonly rebalance?: boolean;
}

export function define(command: Command): void {
  runnable(command, "tugd placement assign --name db --instances 3 --nodes a,b,c --prior db.json --json")
    .requiredOption("--name <name>", "the cluster's name")
    .requiredOption("--instances <count>", "how many instances it has")
    .requiredOption("--nodes <a,b,c>", "the nodes that may run them")
    .option("--prior <file>", "an earlier --json output, whose bindings are kept")
    .option("--rebalance", "deal the instances out afresh")
    .action(run);
}

async function run(flags: AssignFlags): Promise<void> {
  if (!/^-?\d+$/.test(flags.instances.trim())) {
    throw usage(`${JSON.stringify(flags.instances)} is not a number of instances.`, "Give a whole number.");
  }
  const assignment = assign({
    name: flags.name,
    instances: Number(flags.instances),
    nodes: flags.nodes.split(","),
    prior: flags.prior === undefined ? undefined : await readPrior(flags.prior),
    rebalance: flags.rebalance,
  });
  const bindings = table(["INSTANCE", "NODE"], Object.entries(assignment.assignments));
  print(flags, assignment, `${assignment.plan_id} (${assignment.metadata.reason})\n${bindings}`);
}

async function readPrior(file: string): Promise<Bindings> {
  const content = await systemDisk.read(file);
  if (content) return parsePrior(decodeText(content), file);
  throw new Failure("FILE_ACCESS", `There is no file ${file}.`, { remedy: "Leave out --prior to assign afresh." });
}
