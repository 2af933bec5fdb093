import type { Command } from "commander";
import { stringify } from "yaml";
import type { PlacementWork, Route } from "../../protocol/placement/authority.ts";
import { inEnv, placementApi } from "../../protocol/routes/placement.ts";
import { print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { count } from "../operator/format.ts";

export interface PlacementFlags extends OperatorFlags {
  readonly env: string;
}

export function placementCommand(command: Command, ...examples: string[]): Command {
  return operatorCommand(command, ...examples).option("--env <env>", "the environment whose plan it is", "default");
}

export function defineShow(command: Command): void {
  placementCommand(command, "tugd placement show --env prod > plan.yaml").action(async (flags: PlacementFlags) => {
    const { plan } = await withHub(flags, (hub) => hub.call(inEnv(placementApi.list), { params: { env: flags.env } }));
    print(flags, plan, stringify(plan).trimEnd());
  });
}

export function defineRecover(command: Command): void {
  placementCommand(command, "tugd placement recover db --env prod")
    .argument("[stack]", "only this stack's reservations")
    .option("--node <node>", "only this node's reservations")
    .action(async (service: string | undefined, flags: PlacementFlags & { node?: string }) => {
      const body = { service, node: flags.node };
      const result = await withHub(flags, (hub) =>
        hub.call(inEnv(placementApi.recover), { params: { env: flags.env }, body }),
      );
      const lines = result.freed.map((freed) => `Freed the reservation of ${freed.service} on node ${freed.node}.`);
      print(flags, result, lines.join("\n") || "No such reservation is outstanding.");
    });
}

export function defineStatus(command: Command): void {
  placementCommand(command, "tugd placement status --env prod").action(async (flags: PlacementFlags) => {
    const [{ plan }, status, work] = await withHub(flags, (hub) =>
      Promise.all([
        hub.call(inEnv(placementApi.list), { params: { env: flags.env } }),
        hub.call(inEnv(placementApi.status), { params: { env: flags.env } }),
        hub.call(inEnv(placementApi.work), { params: { env: flags.env } }),
      ]),
    );
    const stacks = Object.entries(plan.deployments).map(([stack, { mode, instances }]) => [
      stack,
      mode,
      instances.map(({ node }) => node).join(", "),
    ]);
    const sections = [
      `Revision ${status.revision}, with ${count(Object.keys(plan.nodes).length, "node")}.`,
      stacks.length > 0 ? table(["STACK", "MODE", "NODES"], stacks) : "No stack is placed.",
      status.routes.length > 0 && table(["STACK", "ROLE", "SELECTED", "PASSED OVER"], status.routes.map(routeRow)),
      [...status.violations.map(({ detail }) => `Violation: ${detail}`), ...workLines(work)].join("\n"),
    ];
    print(flags, { ...status, ...work }, sections.filter(Boolean).join("\n\n"));
  });
}

function routeRow({ service, role, selected_node, instances }: Route): string[] {
  const problems = instances.filter(({ problem }) => problem).map(({ node, problem }) => `${node}: ${problem}`);
  return [service, role, selected_node ?? "none", problems.join("; ")];
}

function workLines({ reservations, moves, fenced, unpinned, unlisted }: PlacementWork): string[] {
  return [
    ...reservations.map(({ service, node }) => `Reserved: ${service} on node ${node}.`),
    ...moves.map(({ service, to, phase, detail }) => `Move of ${service} to node ${to}: ${phase}. ${detail}`.trim()),
    ...fenced.map(({ node, at, reason }) => `Fenced: node ${node}, at ${at}: ${reason}`),
    ...unpinned.map(
      ({ service, node }) => `Node ${node} has not yet reported changing the restart policy of ${service}.`,
    ),
    ...unlisted.map((node) => `Node ${node} is listed once it has enrolled and answers.`),
  ];
}
