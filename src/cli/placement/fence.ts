import type { Command } from "commander";
import { isFailure } from "../../core/failure.ts";
import { placementApi } from "../../protocol/routes/placement.ts";
import { confirmForGood, print } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { stacksRunningOn } from "../operator/fleet.ts";

interface FenceFlags extends OperatorFlags {
  readonly reason: string;
  readonly env?: string;
  readonly destroyed?: boolean;
  readonly yes?: boolean;
}

export function define(command: Command): void {
  operatorCommand(command, 'tugd node fence web-1 --reason "powered off at the PDU"')
    .argument("<node>", "a node that is powered off")
    .requiredOption("--reason <text>", "how you know that; it goes in the event log")
    .option("--env <env>", "the environment, for a node that only a plan knows")
    .option("--destroyed", "its engine will never start again: the machine or its disk is gone")
    .option("--yes", "do not ask first")
    .action(run);
}

async function run(node: string, flags: FenceFlags): Promise<void> {
  const body = { reason: flags.reason, destroyed: flags.destroyed };
  const fenced = await withHub(flags, async (hub) => {
    const stacks = await stacksRunningOn(hub, node).catch((error: unknown) => {
      // Only a plan may know it.
      if (isFailure(error, "NOT_FOUND")) return [];
      throw error;
    });
    const named = stacks.length > 0 ? ` (${stacks.join(", ")})` : "";
    const stakes = `This revokes node ${node} and frees its stacks${named}. If it is only unreachable, they can end up running twice.`;
    await confirmForGood(flags, stakes, "Is it powered off?");
    return hub.call(placementApi.fence, { params: { node }, body, query: { env: flags.env } });
  });
  const next = (stack: string): string =>
    fenced.unpinned.includes(stack)
      ? `${stack} is not free: the node never reported changing its restart policy, so its engine would start it at boot. If that engine is gone for good, fence it again with --destroyed.`
      : `The plan still gives it ${stack}: run \`tugd placement move ${stack} --to NODE --env ${fenced.env_id}\`; its data stays here.`;
  const lines = [
    `Fenced and revoked node ${node}. It is not inspected until it enrols again.`,
    ...fenced.freed.map((stack) => `Freed its reservation of ${stack}.`),
    ...fenced.owns.map(next),
  ];
  print(flags, fenced, lines.join("\n"));
}
