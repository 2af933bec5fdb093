import type { Command } from "commander";
import { requireStack } from "../../node/stack/by-hand.ts";
import { readLogs } from "../../node/stack/logs.ts";
import { commandLog, print } from "../command.ts";
import { parseSince, showLogs } from "../tasks/logs.ts";
import { isRemote, type TaskFlags, taskCommand } from "../tasks/open.ts";
import { usage } from "../usage.ts";
import { openNode } from "./context.ts";

const LINES = 100;

interface Flags extends TaskFlags {
  readonly lines?: string;
  readonly follow?: boolean;
  readonly since?: string;
  readonly service?: string;
}

export function define(command: Command): void {
  taskCommand(command, "tugd logs shop --env prod --follow", "tugd logs shop --service web --lines 500")
    .argument("<stack>", "the stack's name")
    .option("-n, --lines <count>", `how many lines of each log (default: ${LINES}, or all since --since)`)
    .option("-f, --follow", "go on, also across restarts and deploys")
    .option("--since <time>", "only what is newer: 10m, or 2026-01-02T03:04:05Z")
    .option("--service <name>", "only this service's containers")
    .action(async (name: string, flags: Flags) => {
      const { service, since, follow = false } = flags;
      if (flags.lines !== undefined && !/^[1-9]\d*$/.test(flags.lines)) {
        throw usage(`--lines is ${JSON.stringify(flags.lines)}.`, "Give a whole number above 0.");
      }
      const lines = Math.min(Number(flags.lines ?? LINES), Number.MAX_SAFE_INTEGER);
      if (isRemote(flags) || follow || since !== undefined) {
        const after = since === undefined ? undefined : parseSince(since);
        const most = after && flags.lines === undefined ? undefined : lines;
        return showLogs(flags, { kind: "logs", stack: name, service, lines: most, after, follow });
      }
      const { node } = await openNode(flags, commandLog());
      await requireStack(node, name);
      const logs = await readLogs(node, name, { lines, service });
      const sections = [...(flags.service ? [] : [{ name: "tugd", log: logs.log }]), ...logs.containers];
      print(
        flags,
        { stack: name, ...logs },
        sections.map((section) => `--- ${section.name} ---\n${section.log}`.trimEnd()).join("\n"),
      );
    });
}
