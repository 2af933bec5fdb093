import type { Command } from "commander";
import { enrol } from "../../node/agent/enrol.ts";
import { type NodeFlags, nodePaths } from "../../platform/config.ts";
import { systemDisk } from "../../platform/disk.ts";
import { decodeJoin } from "../../protocol/join.ts";
import { commandLog, type JsonFlag, print, readUnseen, redactor, runnable } from "../command.ts";
import { nodeOptions } from "./context.ts";

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd enroll < join.txt   # the join string from `tugd node add`").action(run);
}

async function run(flags: NodeFlags & JsonFlag): Promise<void> {
  const join = decodeJoin(await readUnseen("the join string"));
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
