import type { Command } from "commander";
import { requireStack } from "../../node/stack/by-hand.ts";
import { readLogs } from "../../node/stack/logs.ts";
import type { NodeFlags } from "../../platform/config.ts";
import { commandLog, type JsonFlag, print, runnable } from "../command.ts";
import { usage } from "../usage.ts";
import { nodeOptions, openNode } from "./context.ts";

interface Flags extends NodeFlags, JsonFlag {
  readonly lines: string;
  readonly service?: string;
}

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd logs shop", "tugd logs shop --service web --lines 500")
    .argument("<stack>", "the stack's name")
    .option("-n, --lines <count>", "how many lines of each log", "100")
    .option("--service <name>", "only this service's containers")
    .action(async (name: string, flags: Flags) => {
      if (!/^[1-9]\d*$/.test(flags.lines)) {
        throw usage(`--lines is ${JSON.stringify(flags.lines)}.`, "Give a whole number above 0.");
      }
      const { node } = await openNode(flags, commandLog());
      await requireStack(node, name);
      const logs = await readLogs(node, name, { lines: Number(flags.lines), service: flags.service });
      const sections = [...(flags.service ? [] : [{ name: "tugd", log: logs.log }]), ...logs.containers];
      print(
        flags,
        { stack: name, ...logs },
        sections.map((section) => `--- ${section.name} ---\n${section.log}`.trimEnd()).join("\n"),
      );
    });
}
