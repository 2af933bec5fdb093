import type { Command } from "commander";
import type { AddNodeRequest } from "../../protocol/operator.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { commandLog, parsePairs, print, repeatable } from "../command.ts";
import { usage } from "../usage.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";

interface Flags extends OperatorFlags {
  readonly env: string;
  readonly label?: readonly string[];
  readonly placement?: boolean;
  readonly address?: string;
}

export function defineAdd(command: Command): void {
  operatorCommand(command, "tugd node add web1 --env prod --label role=web")
    .description("Add a node, or give it a new grant")
    .argument("<node>", "its id, unique in the hub")
    .requiredOption("--env <env>", "its environment")
    .option("--label <K=V>", "a label that publishes can aim at (repeatable)", repeatable)
    .option("--placement", "have it enforce the environment's plan")
    .option("--address <url>", "where the hub reaches its placement endpoint (default: over its long poll)")
    .action(add);
}

async function add(node_id: string, flags: Flags): Promise<void> {
  if (flags.address && !flags.placement) {
    throw usage("--address is for a node that enforces placement.", "Add --placement.");
  }
  const body: AddNodeRequest = {
    node_id,
    labels: flags.label && parsePairs(flags.label),
    placement: flags.placement ? { address: flags.address ?? null } : undefined,
  };
  const added = await withHub(flags, (hub) => hub.call(fleetApi.addNode, { params: { env: flags.env }, body }));
  if (!flags.json) {
    commandLog().info(`Paste this line on ${node_id}, as root. It enrols one host, and soon expires.`);
    commandLog().info("Add --timer at its end for no resident process. `tugd enroll` takes the same line.");
  }
  print(flags, added, added.install);
}
