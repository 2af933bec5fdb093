import type { Command } from "commander";
import type { PlacementWork, Route } from "../../protocol/placement/authority.ts";
import { inEnv, placementApi } from "../../protocol/routes/placement.ts";
import { print, table } from "../command.ts";
import { withHub } from "../operator/connect.ts";
import { count } from "../operator/format.ts";
import { type PlacementFlags, placementCommand } from "./scope.ts";

export function define(command: Command): void {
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
