import type { Command } from "commander";
import { pauseStack, requireStack, resumeStack } from "../../node/stack/by-hand.ts";
import { confirm, runnable } from "../command.ts";
import { runByHand, type StackFlags } from "./by-hand.ts";
import { nodeOptions } from "./context.ts";

interface Flags extends StackFlags {
  readonly stop?: boolean;
}

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd pause shop", "tugd pause shop --stop --yes")
    .argument("<stack>", "the stack's name")
    .option("--stop", "also take its containers down, keeping its data")
    .option("--yes", "do not ask first")
    .action((name: string, flags: Flags) =>
      runByHand(flags, async ({ node }, signal) => {
        await requireStack(node, name);
        if (flags.stop) await confirm(flags, `Stop ${name} until it is resumed? Its data is kept.`);
        return pauseStack(node, name, flags.stop ?? false, signal);
      }),
    );
}

export function defineResume(command: Command): void {
  runnable(nodeOptions(command), "tugd resume shop")
    .argument("<stack>", "the stack's name")
    .action((name: string, flags: StackFlags) =>
      runByHand(flags, ({ node }, signal) => resumeStack(node, name, signal)),
    );
}
