import type { Command } from "commander";
import { acceptLossOf, lossOf } from "../../node/stack/by-hand.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { commandLog, confirmForGood, print } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { usage } from "../usage.ts";
import { runByHand, type StackFlags } from "./by-hand.ts";
import { nodeOptions, openNode } from "./context.ts";

interface Flags extends StackFlags, OperatorFlags {
  readonly env?: string;
  readonly node?: string;
}

export function define(command: Command): void {
  operatorCommand(nodeOptions(command), "tugd accept-loss shop", "tugd accept-loss shop --env prod --node db-1 --yes")
    .argument("<stack>", "a stack that was refused with DATA_MISSING or DATA_MOVED")
    .option("--env <env>", "go through the hub, to a node of this environment")
    .option("--node <node>", "that node")
    .option("--yes", "do not ask first")
    .action((stack: string, flags: Flags) => {
      const { env, node } = flags;
      if (env === undefined && node === undefined) return here(stack, flags);
      if (env && node) return throughHub(stack, env, node, flags);
      throw usage("A loss is accepted for one node.", "Give both --env and --node, or neither on the node itself.");
    });
}

function confirmLoss(flags: Flags, detail: string): Promise<void> {
  return confirmForGood(flags, `${detail} Accepting this starts it without that data.`, "Go on without it?");
}

async function here(stack: string, flags: Flags): Promise<void> {
  const loss = await lossOf((await openNode(flags, commandLog())).node, stack);
  await confirmLoss(flags, loss.detail);
  await runByHand(flags, ({ node }, signal) => acceptLossOf(node, stack, loss.id, signal));
}

async function throughHub(stack: string, env_id: string, node_id: string, flags: Flags): Promise<void> {
  const loss = await withHub(flags, async (hub) => {
    const { id, detail } = await hub.call(stackApi.pendingLoss, { params: { env: env_id, stack, node: node_id } });
    await confirmLoss(flags, detail);
    return hub.call(stackApi.acceptLoss, { params: { env: env_id, stack, node: node_id }, body: { id } });
  });
  const text = `Accepted: ${loss.detail}\n${node_id} goes on at its next check-in; see \`tugd fleet --env ${env_id} --stack ${stack}\`.`;
  print(flags, { ok: true, env_id, node_id, stack, loss }, text);
}
