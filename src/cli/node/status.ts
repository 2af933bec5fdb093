import type { Command } from "commander";
import { formatAge } from "../../core/duration.ts";
import { shortSha } from "../../core/text.ts";
import { peekAgentState, storedSpecs } from "../../node/agent/memory.ts";
import { enforcerOf } from "../../node/gates/placement/enforcer.ts";
import { describePlacement, placementStatus } from "../../node/gates/placement/status.ts";
import { type MountPlace, mountPlaces } from "../../node/stack/data/observe.ts";
import { readStatus, type StackState } from "../../node/stack/status-rows.ts";
import type { NodeFlags } from "../../platform/config.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { commandLog, type JsonFlag, print, runnable, table } from "../command.ts";
import { nodeOptions, openNode } from "./context.ts";

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd status").action(async (flags: NodeFlags & JsonFlag) => {
    const { node } = await openNode(flags, commandLog());
    const { node_id = null, env_id = null, hub } = node.config;
    const specs = storedSpecs(await peekAgentState(node).catch(() => undefined));
    const stacks = await Promise.all(
      (await readStatus(node, specs)).map(async (stack) => ({ ...stack, mounts: await mountPlaces(node, stack.name) })),
    );
    const heading = hub ? `Node ${node_id} in ${env_id}, with the hub ${hub.url}.\n` : "";
    const rows = stacks.map((stack) => row(stack, node.clock.now()));
    const body = rows.length > 0 ? table(["STACK", "STATE", "SHA", "AGE", "RUNNING", "DETAIL"], rows) : "No stacks.";
    const mounts = stacks.flatMap((stack) => (stack.mounts ?? []).map((mount) => mountRow(stack.name, mount)));
    const places = mounts.length > 0 ? `\n\n${table(["WRITTEN BY", "AT", "ON THIS HOST"], mounts)}` : "";
    const enforcer = enforcerOf(node, undiciHttp());
    const placement = enforcer ? await placementStatus(enforcer) : null;
    const footer = placement ? `\n\n${describePlacement(placement)}` : "";
    print(flags, { node_id, env_id, hub: hub?.url ?? null, stacks, placement }, heading + body + places + footer);
  });
}

function mountRow(stack: string, { service, target, source, host_path }: MountPlace): string[] {
  return [`${stack}/${service}`, target, host_path ?? `the volume ${source}`];
}

function row({ name, state, sha, released_at, containers, finished, detail }: StackState, now: number): string[] {
  const counted = containers?.filter((one) => one.state !== "exited" || !finished.includes(one.service));
  const running = counted ? `${counted.filter((one) => one.state === "running").length}/${counted.length}` : "?";
  return [
    name,
    state,
    sha ? shortSha(sha) : "-",
    released_at ? formatAge(now - Date.parse(released_at)) : "-",
    running,
    detail,
  ];
}
