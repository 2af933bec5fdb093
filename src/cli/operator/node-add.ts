import type { Command } from "commander";
import type { AddNodeRequest } from "../../protocol/operator.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { commandLog, parsePairs, print, repeatable } from "../command.ts";
import { NO_UPGRADE_KEY, upgradeKeyOption, upgradeKeys } from "../upgrade/keys.ts";
import { usage } from "../usage.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { checkDestination, pasteOverSsh } from "./over-ssh.ts";

export interface LineFlags {
  readonly installDocker?: boolean;
  readonly timer?: boolean;
  readonly upgradeKey?: readonly string[];
}

/** For a command that prints an install line. */
export function lineOptions(command: Command): Command {
  return command
    .option("--install-docker", "have the line install Docker and Compose from the distribution, if they are missing")
    .option("--timer", "have the line set up the timer, in place of the daemon")
    .addOption(upgradeKeyOption());
}

export function withKitOptions(line: string, { installDocker, timer }: LineFlags): string {
  return [line, installDocker && "--install-docker", timer && "--timer"].filter(Boolean).join(" ");
}

interface AddFlags extends OperatorFlags, LineFlags {
  readonly env: string;
  readonly label?: readonly string[];
  readonly placement?: boolean;
  readonly address?: string;
  readonly ssh?: string;
  readonly dryRun?: boolean;
}

export function defineAdd(command: Command): void {
  operatorCommand(
    command,
    "tugd node add web1 --env prod --label role=web",
    "tugd node add web1 --env prod --ssh root@web1 --install-docker",
  )
    .description("Add a node, or give it a new grant")
    .argument("<node>", "its id, unique in the hub")
    .requiredOption("--env <env>", "its environment")
    .option("--label <K=V>", "a label that publishes can aim at (repeatable)", repeatable)
    .option("--placement", "have it enforce the environment's plan")
    .option("--address <url>", "where the hub reaches its placement endpoint (default: over its long poll)")
    .option("--ssh <user@host>", "run the line there with your own ssh, in place of printing it")
    .option("--dry-run", "show the stacks that it would get and any refusal, and change nothing");
  lineOptions(command).action(add);
}

async function add(node_id: string, flags: AddFlags): Promise<void> {
  if (flags.address && !flags.placement) {
    throw usage("--address is for a node that enforces placement.", "Add --placement.");
  }
  if (flags.ssh !== undefined) checkDestination(flags.ssh);
  const body: AddNodeRequest = {
    node_id,
    labels: flags.label && parsePairs(flags.label),
    placement: flags.placement ? { address: flags.address ?? null } : undefined,
    upgrade_keys: await upgradeKeys(flags.upgradeKey),
    dry_run: flags.dryRun,
  };
  const added = await withHub(flags, (hub) => hub.call(fleetApi.addNode, { params: { env: flags.env }, body }));
  if (flags.dryRun) {
    const { env_id, stacks = [] } = added;
    const text = `${node_id} would get ${stacks.join(", ") || "no stack yet"}.\nNothing was changed.`;
    return print(flags, { ok: true, dry_run: true, node_id, env_id, stacks }, text);
  }
  const install = withKitOptions(added.install, flags);
  if (!flags.json && !body.upgrade_keys) commandLog().info(NO_UPGRADE_KEY);
  if (flags.ssh !== undefined) {
    await pasteOverSsh(flags.ssh, install);
    const value = { node_id, env_id: added.env_id, ssh: flags.ssh, installed: true };
    return print(flags, value, `${flags.ssh} is now the node ${node_id} of ${added.env_id}.`);
  }
  if (!flags.json) {
    commandLog().info(`Paste this line on ${node_id}, as root. It enrols one host, and soon expires.`);
    commandLog().info("Add --timer at its end for no resident process. `tugd enroll` takes the same line.");
  }
  print(flags, { ...added, install }, install);
}
