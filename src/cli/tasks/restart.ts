import type { Command } from "commander";
import { restartStack } from "../../node/stack/by-hand.ts";
import { runByHand } from "../node/by-hand.ts";
import { showDryRun, withDryRun } from "./dry-run.ts";
import { changeAll } from "./each.ts";
import { isRemote, type TaskFlags, taskCommand } from "./open.ts";

export function define(command: Command): void {
  withDryRun(taskCommand(command, "tugd restart shop --env prod", "tugd restart shop --service web"))
    .argument("<stack>", "the stack's name")
    .option("--service <name>", "only this service")
    .option("--wait", "wait until it is healthy again, as it always does: the next node's turn depends on that")
    .action((stack: string, { service, ...flags }: TaskFlags & { readonly service?: string }) =>
      flags.dryRun
        ? showDryRun(flags, { kind: "restart", stack, service })
        : isRemote(flags)
          ? changeAll(flags, { kind: "restart", stack, service })
          : runByHand(flags, ({ node }, signal) => restartStack(node, stack, service, { signal, stopping: signal })),
    );
}
