import type { Command } from "commander";
import { type NodeDetail, type NodeStackView, nodeSchema } from "../../protocol/fleet.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { inviteApi } from "../../protocol/routes/invites.ts";
import { containersOf, failedReport, failuresOf, type NodeReport } from "../../protocol/standing.ts";
import { upgradeByHand } from "../../protocol/upgrade-advice.ts";
import { commandLog, confirmForGood, parsePairs, print, repeatable, table } from "../command.ts";
import { define as defineFence } from "../placement/fence.ts";
import { define as defineUpgrade } from "../upgrade/upgrade.ts";
import { usage } from "../usage.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { stacksRunningOn, stackTable } from "./fleet.ts";
import { age, pairsCell, reason, runningText, shaCell } from "./format.ts";
import { defineAdd } from "./node-add.ts";
import { defineInvites } from "./node-invite.ts";
import { byNodes, quoted } from "./progress.ts";
import { define as defineRetire } from "./retire.ts";

export function define(command: Command): void {
  command.addHelpText("after", "\nExample:\n  tugd node add web1 --env prod");
  defineAdd(command.command("add"));
  defineInvites(command);
  operatorCommand(command.command("list"), "tugd node list --env prod")
    .description("List the nodes, silent ones first")
    .option("--env <env>", "only this environment")
    .action(list);
  operatorCommand(command.command("show <node>"), "tugd node show web1")
    .description("Show what fails on a node and why, then its facts, containers and logs")
    .action(async (nodeId: string, flags: OperatorFlags) => {
      const detail = await withHub(flags, (hub) => hub.call(fleetApi.showNode, { params: { node: nodeId } }));
      print(flags, detail, describeNode(detail));
    });
  operatorCommand(command.command("label <node> [K=V...]"), "tugd node label web1 tier=canary --unset role")
    .description("Set or remove a node's labels")
    .option("--unset <key>", "remove a label (repeatable)", repeatable)
    .action(label);
  defineRetire(command.command("retire").description("Take a node's stacks down, keeping their data, and revoke it"));
  operatorCommand(command.command("revoke <node>"), "tugd node revoke web1 --yes")
    .description("End a node's access to the hub and to secrets")
    .option("--yes", "do not ask")
    .action(revoke);
  defineUpgrade(command.command("upgrade").description("Take agents to a new version of tugd, in waves"));
  defineFence(command.command("fence").description("Record that a dead node is powered off, and free its stacks"));
}

async function revoke(node_id: string, flags: OperatorFlags & { readonly yes?: boolean }): Promise<void> {
  const unmanaged = await withHub(flags, async (hub) => {
    const stacks = await stacksRunningOn(hub, node_id);
    const left =
      stacks.length > 0
        ? `These stacks will run on there unmanaged, and the hub cannot stop them: ${stacks.join(", ")}.`
        : "It last reported no stack running.";
    await confirmForGood(flags, `${node_id} loses its access to the hub and to secrets. ${left}`, "Revoke it?");
    await hub.call(fleetApi.revokeNode, { params: { node: node_id } });
    return stacks;
  });
  const left = unmanaged.length > 0 ? ` Still running there, unmanaged: ${unmanaged.join(", ")}.` : "";
  print(
    flags,
    { node_id, revoked: true, unmanaged },
    `Revoked ${node_id}.${left} Rotate the secrets that it could read.`,
  );
}

async function list(flags: OperatorFlags & { readonly env?: string }): Promise<void> {
  const query = { env: flags.env };
  const [reply, { pending }] = await withHub(flags, (hub) =>
    Promise.all([hub.call(fleetApi.listNodes, { query }), hub.call(inviteApi.pending, { query })]),
  );
  const order = nodeSchema.shape.state.options;
  const rows = reply.nodes
    .toSorted((a, b) => order.indexOf(a.state) - order.indexOf(b.state))
    .map((node) => [
      node.node_id,
      node.env_id,
      node.state,
      age(reply.now, node.seen_at),
      `${node.agent_version ?? "-"}${node.behind ? " (behind)" : ""}`,
      pairsCell(node.labels),
    ]);
  const waiting = pending.map(({ node_id, env_id, asked_at, address, labels }) => [
    ...[node_id, env_id, `pending${address ? ` (from ${address})` : ""}`, age(reply.now, asked_at), "-"],
    pairsCell(labels),
  ]);
  rows.unshift(...waiting);
  const none = "No nodes yet. Add one with `tugd node add`.";
  print(
    flags,
    { ...reply, pending },
    rows.length > 0 ? table(["NODE", "ENV", "STATE", "SEEN", "AGENT", "LABELS"], rows) : none,
  );
  if (flags.json) return;
  if (pending.length > 0) commandLog().info("Let a pending host in with `tugd node approve NODE`.");
  const { nodes, hub_version: version = "" } = reply;
  const advised = nodes
    .filter(({ behind }) => behind)
    .map((node) => ({
      node_id: node.node_id,
      detail: upgradeByHand(node, version) ?? `Run \`tugd node upgrade --env ${node.env_id}\`.`,
    }));
  for (const note of byNodes(advised)) commandLog().info(`Behind the hub's ${version}: ${note}`);
}

async function label(
  node_id: string,
  pairs: string[],
  flags: OperatorFlags & { readonly unset?: string[] },
): Promise<void> {
  if (pairs.length === 0 && !flags.unset) throw usage("No label is given.", "Give K=V, or --unset K.");
  const body = { set: parsePairs(pairs), unset: flags.unset };
  const labels = await withHub(flags, (hub) => hub.call(fleetApi.labelNode, { params: { node: node_id }, body }));
  print(flags, { node_id, labels }, `${node_id}: ${pairsCell(labels)}`);
}

export function describeNode(detail: NodeDetail): string {
  const { now, node, stacks, reports } = detail;
  const { usage: figures, ...host } = node.host;
  const facts = {
    env: node.env_id,
    state: node.state,
    seen: age(now, node.seen_at),
    labels: pairsCell(node.labels),
    agent: node.agent_version,
    ...host,
    ...(typeof figures === "object" && figures),
  };
  const factRows = Object.entries(facts).flatMap(([name, value]) => (value === null ? [] : [[name, String(value)]]));
  const containers = containersOf(detail).map(({ stack, name, state, health, image }) => [
    stack,
    name,
    state,
    health ?? "-",
    image ?? "-",
  ]);
  const logs = stacks
    .map((view) => failedReport(view, reports))
    .map((report) => report?.log_tail && `The log of ${report.stack}:\n${report.log_tail.trimEnd()}`);
  return [
    ...stacks.map((view) => troubleOf(now, view, reports)),
    table(["node", node.node_id], factRows),
    ...(stacks.length > 0 ? [stackTable(now, stacks)] : []),
    ...(containers.length > 0 ? [table(["STACK", "CONTAINER", "STATE", "HEALTH", "IMAGE"], containers)] : []),
    ...logs,
  ]
    .filter(Boolean)
    .join("\n\n");
}

/** What is wrong with the release that runs, and why the last attempt failed. Empty when neither is so. */
function troubleOf(now: number, view: NodeStackView, reports: readonly NodeReport[]): string {
  const { stack, running } = view;
  const isUnhealthy = running?.health === "unhealthy";
  const { failed, report, illness } = failuresOf(view, reports);
  const output = failed && (failed.cause || report?.log_tail);
  const lines = [
    failed && `${stack} ${shaCell(failed.sha)} failed ${age(now, failed.at)} ago: ${reason(failed)}`,
    output && quoted(output),
    (failed || isUnhealthy) &&
      `${stack} is running now: ${runningText(running)}. ${isUnhealthy ? reason(running) : ""}`,
    illness?.cause && illness.cause !== output && quoted(illness.cause),
  ];
  return lines.filter(Boolean).join("\n").trimEnd();
}
