import type { MoveRequest } from "../../../protocol/placement/authority.ts";
import { isRegistered, own } from "../../../protocol/placement/ownership.ts";
import type { Endpoint, Instance, Plan } from "../../../protocol/placement/plan.ts";
import { refusal } from "../../../protocol/placement/refusals.ts";
import { parsePlan } from "./plan.ts";
import type { Evidence } from "./probes.ts";
import { save, vetSave } from "./save.ts";
import { isFenced, type Move, type PlacementState, type Probe, type ProbeResult, withMove } from "./state.ts";

/** Works out the move that a request asks for. */
export function planMove(stored: PlacementState, { service, to, from, host }: MoveRequest): Move {
  const { plan } = stored;
  const deployment = own(plan.deployments, service);
  if (!deployment) throw refusal(`${service} is not placed.`, "Add it to the plan with `tugd placement apply`.");
  if (!isRegistered(plan, to) || isFenced(stored, to)) {
    throw refusal(
      `Node ${to} is ${isFenced(stored, to) ? "fenced" : "not in the plan's `nodes`"}.`,
      `Enrol it with \`tugd node add ${to} --placement\`.`,
    );
  }
  const owners = deployment.instances.map(({ node }) => node);
  const source = from ?? (owners.length === 1 ? owners[0] : undefined);
  if (source === undefined || !owners.includes(source)) {
    throw refusal(`${service} has its instances on node ${owners.join(", ")}.`, "Name the one to move with --from.");
  }
  const instances = deployment.instances.map((instance) =>
    instance.node === source ? relocate(plan, instance, to, host) : instance,
  );
  const move: Move = {
    service,
    from: source,
    to,
    phase: "pulling",
    note: "",
    deployment: { ...deployment, instances },
  };
  parsePlan(movedPlan(plan, move));
  return move;
}

export function movedPlan(plan: Plan, { service, deployment }: Move): Plan {
  return { ...plan, deployments: { ...plan.deployments, [service]: deployment } };
}

/** URLs that name the old node follow the stack; others, such as a floating address, stay. */
function relocate(plan: Plan, { node, endpoints }: Instance, to: string, host: string | undefined): Instance {
  const hostOf = (id: string): string | undefined => {
    const address = own(plan.nodes, id);
    return address ? new URL(address).hostname : undefined;
  };
  const rehost = (url: string): string => {
    if (host === undefined && hostOf(node) !== undefined && new URL(url).hostname !== hostOf(node)) return url;
    const target = host ?? (hostOf(node) && hostOf(to));
    if (target) return url.replace(/(?<=^https?:\/\/)(\[[^\]]*\]|[^:/]*)/i, () => target);
    throw refusal(
      `Node ${hostOf(node) ? to : node} has no address, so the URL ${url} cannot be carried over.`,
      "Give the host of the new instance's URLs with --host.",
    );
  };
  const moved = ({ url, health_url, identity_url, ...rest }: Endpoint): Endpoint => ({
    ...rest,
    url: rehost(url),
    health_url: rehost(health_url),
    identity_url: identity_url && rehost(identity_url),
  });
  return { node: to, endpoints: Object.fromEntries(Object.entries(endpoints).map(([role, at]) => [role, moved(at)])) };
}

// A stack is taken down only if the save that follows would pass, but for that stack and for work that will end.

function rehearsalState(stored: PlacementState, move: Move): PlacementState {
  return { ...withMove(stored, move.service, undefined), reservations: [] };
}

export function vetRehearsal(stored: PlacementState, move: Move): Probe[] {
  return vetSave(rehearsalState(stored, move), movedPlan(stored.plan, move));
}

export function rehearse(stored: PlacementState, move: Move, evidence: Evidence): void {
  const afterDrain = (probeResult: ProbeResult): ProbeResult => {
    if (!("state" in probeResult)) return probeResult;
    const drained = probeResult.service === move.service && probeResult.node === move.from;
    return {
      ...probeResult,
      state: { ...probeResult.state, busy: false, running: probeResult.state.running && !drained },
    };
  };
  const probeResults = evidence.probeResults.map(afterDrain);
  save(rehearsalState(stored, move), movedPlan(stored.plan, move), { ...evidence, probeResults });
}
