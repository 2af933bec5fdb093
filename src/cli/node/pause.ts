import type { Command } from "commander";
import { pauseStack, requireStack, resumeStack } from "../../node/stack/by-hand.ts";
import { confirm } from "../command.ts";
import { showDryRun, withDryRun } from "../tasks/dry-run.ts";
import { changeAll } from "../tasks/each.ts";
import { isRemote, type TaskFlags, taskCommand } from "../tasks/open.ts";
import { runByHand, type StackFlags } from "./by-hand.ts";

interface Flags extends StackFlags, TaskFlags {
  readonly stop?: boolean;
}

export function define(command: Command): void {
  taskCommand(withDryRun(command), "tugd pause shop --env prod --node web-1", "tugd pause shop --stop --yes")
    .argument("<stack>", "the stack's name")
    .option("--stop", "also take its containers down, keeping its data")
    .option("--yes", "do not ask first")
    .action(async (name: string, flags: Flags) => {
      const { stop = false } = flags;
      if (flags.dryRun) return showDryRun(flags, { kind: "pause", stack: name, stop });
      const ask = async (where = ""): Promise<void> => {
        if (stop) await confirm(flags, `Stop ${name}${where} until it is resumed? Its data is kept.`);
      };
      if (isRemote(flags)) {
        await ask(` on ${flags.node?.join(", ") ?? `every node of ${flags.env}`}`);
        return changeAll(flags, { kind: "pause", stack: name, stop });
      }
      return runByHand(flags, async ({ node }, signal) => {
        await requireStack(node, name);
        await ask();
        return pauseStack(node, name, stop, signal);
      });
    });
}

export function defineResume(command: Command): void {
  taskCommand(withDryRun(command), "tugd resume shop --env prod", "tugd resume shop")
    .argument("<stack>", "the stack's name")
    .action((name: string, flags: Flags) =>
      flags.dryRun
        ? showDryRun(flags, { kind: "resume", stack: name })
        : isRemote(flags)
          ? changeAll(flags, { kind: "resume", stack: name })
          : runByHand(flags, ({ node }, signal) => resumeStack(node, name, signal)),
    );
}
