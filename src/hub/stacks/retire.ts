// Retiring a node is `down` for each of its stacks, a plan without it, and a revocation, in that order. Nothing is stored
// about it: each call does the next of these that is due, so it can be broken off and taken up again.
import { Failure, isFailure } from "../../core/failure.ts";
import type { NodeStackView, NodeView } from "../../protocol/fleet.ts";
import { isRegistered, ownersOf, stacksOf } from "../../protocol/placement/ownership.ts";
import type { Plan } from "../../protocol/placement/plan.ts";
import type { Retirement, RetiringStack } from "../../protocol/removal.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { type OperatorCaller, requireScope } from "../auth/caller.ts";
import { nodeStackViews, nodeViews } from "../fleet/views.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { revokeNode } from "../nodes/nodes.ts";
import { savePlan } from "../placement/authority.ts";
import { parsePlan } from "../placement/rules/plan.ts";
import type { PlacementState } from "../placement/rules/state.ts";
import { readPlacement } from "../placement/stored-state.ts";
import { requireNoRollout } from "../rollouts/begin.ts";
import { AGENT, openRollouts } from "../rollouts/records.ts";
import { readStatus } from "../status/status.ts";
import { envLock, requireNode } from "../store/lookup.ts";
import { down } from "./down.ts";

async function retirementOf(hub: Hub, caller: OperatorCaller, node_id: string): Promise<Retirement> {
  const { env_id } = await requireNode(hub.db, node_id);
  requireScope(caller, env_id);
  const [node] = (await nodeViews(hub, { node_id })) as [NodeView];
  const stacks = await stacksOn(hub, node);
  const placement = await readPlacement(hub.db, env_id);
  const obstacles = [
    ...nodeObstacles(node, stacks),
    ...placementObstacles(node, placement),
    ...(await rolloutObstacles(hub, node, stacks)),
  ];
  const in_plan = isRegistered(placement.plan, node_id);
  return { node_id, env_id, stacks, in_plan, obstacles, retired: node.state === "revoked" && !in_plan };
}

async function stacksOn(hub: Hub, node: NodeView): Promise<RetiringStack[]> {
  const { node_id, env_id } = node;
  const rows = await hub.db
    .selectFrom("node_stacks")
    .select(["stack", "status"])
    .where("node_id", "=", node_id)
    .execute();
  const others = await hub.db
    .selectFrom("node_specs")
    .select(["stack", "node_id"])
    .where((eb) => eb.and({ env_id, action: "apply" }))
    .where("node_id", "!=", node_id)
    .execute();
  // A silent node is no reason to believe that the stack will still run somewhere.
  const online = new Set(
    (await nodeViews(hub, { env_id })).flatMap((one) => (one.state === "online" ? one.node_id : [])),
  );
  // A host that never enrolled has been told nothing.
  const views = node.state === "new" ? [] : await nodeStackViews(hub, [node], { node_id });
  return views.map((view) => {
    const { stack, state, code, detail } = view;
    const status = readStatus(rows.find((row) => row.stack === stack)?.status);
    const elsewhere = others.filter((row) => row.stack === stack && online.has(row.node_id)).length;
    return { stack, state, code, detail, fate: fateOf(view), elsewhere, data: status.data ?? null };
  });
}

function fateOf({ state, action }: NodeStackView): RetiringStack["fate"] {
  if (state === "down") return "down";
  if (action === null || state === "released" || state === "local") return "stays";
  return action === "down" ? "going_down" : "to_take_down";
}

function isLeft({ fate }: RetiringStack): boolean {
  return fate === "to_take_down" || fate === "going_down";
}

function nodeObstacles({ node_id, env_id, state }: NodeView, stacks: readonly RetiringStack[]): string[] {
  const left = stacks.filter(isLeft);
  if (state === "offline" && left.length > 0) {
    return [
      `${node_id} is offline, so it may still run ${left.map(({ stack }) => stack).join(", ")}. Bring it back or, if the host is gone for good, run \`tugd node fence ${node_id} --destroyed --reason …\`.`,
    ];
  }
  return left
    .filter((one) => one.state === "paused")
    .map(({ stack }) => `${stack} is paused there. Run \`tugd resume ${stack} --env ${env_id} --node ${node_id}\`.`);
}

/** A standby simply goes. Where a primary runs next, and with what data, is the operator's to decide. */
function placementObstacles(
  { node_id, env_id }: Pick<NodeView, "node_id" | "env_id">,
  { plan, moves }: PlacementState,
): string[] {
  const moving = moves.filter(({ from, to, phase }) => phase !== "failed" && [from, to].includes(node_id));
  const needed = stacksOf(plan, node_id).filter(
    (stack) =>
      !moving.some(({ service }) => service === stack) &&
      (ownersOf(plan, stack)?.[0] === node_id || !standsWithout(plan, stack, node_id)),
  );
  return [
    ...moving.map(
      ({ service, from, to }) =>
        `${service} is being moved from ${from} to ${to}. Let that finish, or run \`tugd placement move ${service} --cancel --env ${env_id}\`.`,
    ),
    ...needed.map(
      (stack) =>
        `The plan needs ${node_id} for ${stack}. Run \`tugd placement move ${stack} --from ${node_id} --to NODE --env ${env_id}\`, or change the plan with \`tugd placement apply\`.`,
    ),
  ];
}

function standsWithout(plan: Plan, stack: string, nodeId: string): boolean {
  const rest = without(plan, nodeId);
  try {
    parsePlan({ ...rest, deployments: { [stack]: rest.deployments[stack] } });
    return true;
  } catch (error) {
    if (isFailure(error, "PLAN_INVALID")) return false;
    throw error;
  }
}

function without(plan: Plan, nodeId: string): Plan {
  const deployments = Object.entries(plan.deployments).map(([stack, deployment]) => [
    stack,
    { ...deployment, instances: deployment.instances.filter(({ node }) => node !== nodeId) },
  ]);
  const nodes = Object.entries(plan.nodes).filter(([node]) => node !== nodeId);
  return { ...plan, nodes: Object.fromEntries(nodes), deployments: Object.fromEntries(deployments) };
}

/** A `down` would abort such a rollout on every other node too. */
async function rolloutObstacles(hub: Hub, node: NodeView, stacks: readonly RetiringStack[]): Promise<string[]> {
  if (node.state === "revoked") return [];
  const joined = await hub.db
    .selectFrom("rollout_members")
    .select("rollout_id")
    .where("node_id", "=", node.node_id)
    .execute();
  return (await openRollouts(hub.db))
    .filter(({ env_id, stack }) => env_id === node.env_id && stack !== AGENT)
    .filter(
      ({ id, stack }) =>
        joined.some(({ rollout_id }) => rollout_id === id) ||
        stacks.some((one) => one.stack === stack && one.fate === "to_take_down"),
    )
    .map(
      ({ id, stack }) =>
        `Rollout ${id} of ${stack} is under way. Wait with \`tugd rollout status ${id} --wait\`, or end it with \`tugd rollout abort ${id}\`.`,
    );
}

function refuse(nodeId: string, obstacles: readonly string[]): void {
  if (obstacles.length > 0)
    throw new Failure("CONFLICT", [`${nodeId} cannot be retired yet.`, ...obstacles].join("\n  "));
}

async function advance(hub: Hub, caller: OperatorCaller, retirement: Retirement): Promise<void> {
  const { node_id, env_id: envId, stacks, in_plan, obstacles } = retirement;
  const actor = caller.name;
  refuse(node_id, obstacles);
  const running = stacks.filter(({ fate }) => fate === "to_take_down");
  if (running.length > 0) {
    return hub.write(envLock(envId), async (tx) => {
      for (const { stack } of running) {
        const call = { hub, tx, caller, envId, stack };
        await requireNoRollout(call);
        await down(call, { nodes: [node_id], labels: {}, purge_volumes: false, despite_users: true });
      }
    });
  }
  if (stacks.some(isLeft)) return;
  if (in_plan) {
    const plan = (stored: PlacementState): Plan => {
      refuse(node_id, placementObstacles({ node_id, env_id: envId }, stored));
      return without(stored.plan, node_id);
    };
    await savePlan(hub, envId, { actor, plan });
  }
  await hub.write(envLock(envId), async (tx) => {
    // A publish may have reached it since the look above. The next call then takes that down too.
    const told = await tx.db
      .selectFrom("node_specs")
      .select("stack")
      .where((eb) => eb.and({ node_id, action: "apply" }))
      .execute();
    const isUnseen = ({ stack }: { stack: string }): boolean =>
      !stacks.some((one) => one.stack === stack && one.fate === "stays");
    const { enrolled_at } = await requireNode(tx.db, node_id);
    if (enrolled_at === null || !told.some(isUnseen)) await revokeNode(tx, node_id, actor);
  });
}

export const retireRoutes: readonly Route[] = [
  route(fleetApi.retirement, ({ hub, caller, params }) => retirementOf(hub, caller, params.node)),
  route(fleetApi.retireNode, async ({ hub, caller, params }) => {
    await advance(hub, caller, await retirementOf(hub, caller, params.node));
    return retirementOf(hub, caller, params.node);
  }),
];
