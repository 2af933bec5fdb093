import { createInterface } from "node:readline";
import type { Command } from "commander";
import { enrol } from "../../node/agent/enrol.ts";
import { type NodeFlags, nodePaths } from "../../platform/config.ts";
import { systemDisk } from "../../platform/disk.ts";
import { decodeJoin } from "../../protocol/join.ts";
import { commandLog, type JsonFlag, print, readStdin, redactor, runnable } from "../command.ts";
import { nodeOptions } from "./context.ts";

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd enroll < join.txt   # the join string from `tugd node add`").action(run);
}

async function run(flags: NodeFlags & JsonFlag): Promise<void> {
  const join = decodeJoin(process.stdin.isTTY ? await askUnseen() : await readStdin());
  redactor.add(join.grant, join.placement?.token ?? "");
  const paths = nodePaths(flags);
  const { repeated } = await enrol(systemDisk, paths, join, commandLog());
  const { node_id, env_id, production } = join;
  const who = `the node ${node_id} of ${env_id}${production ? " (production)" : ""}`;
  print(
    flags,
    { node_id, env_id, production, hub: join.hub.url, config: paths.configFile, already_enrolled: repeated },
    repeated
      ? `This host is already enrolled as ${who}.`
      : `This host is now ${who}; its config is ${paths.configFile}.\nRun \`tugd tick\` or start the agent (if it runs: \`systemctl reload tugd-agent\`) before the grant expires.`,
  );
}

/** With no output stream nothing is echoed, which keeps the grant out of the scrollback. */
async function askUnseen(): Promise<string> {
  const terminal = createInterface({ input: process.stdin, terminal: true });
  process.stderr.write("Paste the join string and press Enter. It is not shown.\n");
  try {
    for await (const line of terminal) if (line.trim() !== "") return line;
    return "";
  } finally {
    terminal.close();
  }
}
