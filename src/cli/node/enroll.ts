import type { Command } from "commander";
import { decodeText } from "../../core/decode.ts";
import { enrol } from "../../node/agent/enrol.ts";
import { type NodeFlags, nodePaths } from "../../platform/config.ts";
import { systemDisk } from "../../platform/disk.ts";
import { isInvitation } from "../../protocol/invites.ts";
import { decodeJoin, type JoinSettings } from "../../protocol/join.ts";
import { commandLog, type JsonFlag, print, readUnseen, redactor, runnable } from "../command.ts";
import { nodeOptions } from "./context.ts";

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd enroll < join.txt   # from `tugd node add` or `tugd node invite`").action(run);
}

async function run(flags: NodeFlags & JsonFlag): Promise<void> {
  const text = decodeText(await readUnseen("the join string or the invite"));
  const paths = nodePaths(flags);
  const invited = isInvitation(text)
    ? await (await import("./enroll-invited.ts")).askToJoin(text, paths.stateDir)
    : undefined;
  const join: JoinSettings = invited?.join ?? decodeJoin(text);
  redactor.add(join.grant ?? "", join.placement?.token ?? "");
  const { repeated } = await enrol(systemDisk, paths, join, commandLog());
  const { node_id, env_id, production } = join;
  const [pending, already_enrolled] = [
    invited?.pending ?? false,
    repeated || (invited?.key === "earlier" && !invited.pending),
  ];
  const who = `the node ${node_id} of ${env_id}${production ? " (production)" : ""}`;
  const next = `Run \`tugd tick\` or start the agent (if it runs: \`systemctl reload tugd-agent\`)${invited ? "" : " before the grant expires"}.`;
  const state = pending ? `will be ${who} once an admin runs \`tugd node approve ${node_id}\`` : `is now ${who}`;
  print(
    flags,
    {
      node_id,
      env_id,
      production,
      hub: join.hub.url,
      config: paths.configFile,
      already_enrolled,
      ...(invited && { pending }),
    },
    already_enrolled
      ? `This host is already enrolled as ${who}.`
      : `This host ${state}; its config is ${paths.configFile}.\n${next}`,
  );
}
