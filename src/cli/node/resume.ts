import type { Command } from "commander";
import { resumeStack } from "../../node/stack/by-hand.ts";
import { runnable } from "../command.ts";
import { runByHand, type StackFlags } from "./by-hand.ts";
import { nodeOptions } from "./context.ts";

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd resume shop")
    .argument("<stack>", "the stack's name")
    .action((name: string, flags: StackFlags) =>
      runByHand(flags, ({ node }, signal) => resumeStack(node, name, signal)),
    );
}
