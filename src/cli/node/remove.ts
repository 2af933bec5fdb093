import type { Command } from "commander";
import { removeStack, requireStack } from "../../release/by-hand.ts";
import { confirm, runnable } from "../command.ts";
import { usage } from "../usage.ts";
import { runByHand, type StackFlags } from "./by-hand.ts";
import { nodeOptions } from "./context.ts";

interface Flags extends StackFlags {
  readonly purgeVolumes?: boolean;
}

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd remove shop", "tugd remove shop --purge-volumes --yes")
    .argument("<stack>", "the stack's name")
    .option("--purge-volumes", "also delete its volumes and data; never done on a production node")
    .option("--yes", "do not ask first")
    .action((name: string, flags: Flags) =>
      runByHand(flags, async ({ node }, signal) => {
        await requireStack(node, name);
        const asked = flags.purgeVolumes ?? false;
        const purges = !node.config.production && (asked || node.config.volumes_on_absent === "purge");
        if (purges && asked && !flags.yes && !process.stdin.isTTY) {
          throw usage(
            `Deleting the data of ${name} cannot be undone, and there is no terminal to ask on.`,
            "Nothing was changed. Add --yes.",
          );
        }
        await confirm(
          flags,
          purges ? `Take ${name} down and delete its volumes and data?` : `Take ${name} down? Its data is kept.`,
        );
        return removeStack(node, name, asked, signal);
      }),
    );
}
