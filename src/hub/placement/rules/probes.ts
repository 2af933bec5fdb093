import type { Failure } from "../../../core/failure.ts";
import { type DeploymentState, type Ownership, PLACEMENT_PROTOCOL } from "../../../protocol/placement/authority.ts";
import { isRegistered, withoutFinalSlash } from "../../../protocol/placement/ownership.ts";
import { passingRefusal, refusal } from "../../../protocol/placement/refusals.ts";
import { isFenced, type PlacementState, type Probe, type ProbeResult, type Report } from "./state.ts";

export type Answered = Probe & { readonly state: DeploymentState };

/** What the authority has learnt from the nodes, outside any lock. */
export interface Evidence {
  readonly coordinatorUrl: string;
  readonly probeResults: readonly ProbeResult[];
  readonly reports: readonly Report[];
}

export function probesOf(stored: PlacementState, service: string, nodes = stored.plan.nodes): Probe[] {
  return Object.entries(nodes)
    .filter(([node]) => !isFenced(stored, node))
    .map(([node, address]) => ({ service, node, address }));
}

export function probeKey({ service, node, address }: Probe): string {
  return `${service} ${node} ${address}`;
}

/** Why an answer cannot be taken as this node's word to this authority. */
export function doubtAbout(probeResult: ProbeResult, coordinatorUrl: string): Failure | undefined {
  const { node, service, address } = probeResult;
  if ("problem" in probeResult) {
    return passingRefusal(
      `Node ${node} could not be asked about ${service} ${address ? `at ${address}` : "over its long poll"}: ${probeResult.problem}.`,
      `Bring it back or, if it is powered off, run \`tugd node fence ${node} --reason …\`.`,
    );
  }
  const { state } = probeResult;
  if (state.node !== node) {
    return refusal(
      `The address of node ${node}, ${address}, is answered by node ${JSON.stringify(state.node)}.`,
      "Correct the address in the plan, or that host's `node_id`.",
    );
  }
  // An agent that does not enforce placement has no coordinator to name.
  if (!state.coordinator_url && state.protocol !== PLACEMENT_PROTOCOL) return undefined;
  if (withoutFinalSlash(state.coordinator_url ?? "") === withoutFinalSlash(coordinatorUrl)) return undefined;
  return refusal(
    `Node ${node} answers to another authority, ${JSON.stringify(state.coordinator_url ?? null)}.`,
    `Set its \`placement.coordinator_url\` to ${coordinatorUrl}.`,
  );
}

/** Refuses for the most telling reason: one that stands comes before one that may pass. */
export function refuseAny(objections: readonly (Failure | undefined)[]): void {
  const raised = objections.filter((objection) => objection !== undefined);
  const first = raised.find((objection) => !objection.temporary) ?? raised[0];
  if (first) throw first;
}

/** Judges each answer that can be believed, and doubts the others. */
export function objectionsTo(
  { probeResults, coordinatorUrl }: Evidence,
  judge: (answered: Answered) => Failure | undefined,
): (Failure | undefined)[] {
  return probeResults.map(
    (probeResult) =>
      doubtAbout(probeResult, coordinatorUrl) ?? ("state" in probeResult ? judge(probeResult) : undefined),
  );
}

export function lacksProtocol({ node, state }: Answered): Failure | undefined {
  if (state.protocol === PLACEMENT_PROTOCOL) return undefined;
  return refusal(
    `Node ${node} does not speak placement protocol ${PLACEMENT_PROTOCOL}.`,
    "Upgrade its agent and set `placement` in its config.",
  );
}

/** Nodes that the plan does not list cannot be inspected, so their check-ins and marks are held against them. */
export function outsiders(
  stored: PlacementState,
  reports: readonly Report[],
  stacks: readonly string[],
  plans: readonly Ownership[] = [stored.plan],
): Report[] {
  const against = ({ service, node }: Report): boolean =>
    stacks.includes(service) && !plans.some((plan) => isRegistered(plan, node)) && !isFenced(stored, node);
  const reported = reports.filter(against);
  const unreported = stored.revivable
    .filter(
      (mark) => against(mark) && !reported.some(({ service, node }) => service === mark.service && node === mark.node),
    )
    .map(({ service, node }) => ({ service, node, ordered: true }));
  return [...reported, ...unreported];
}

export function outsiderRefusal({ node, service, ordered, revoked }: Report): Failure {
  const stop = `${revoked ? "Enrol that revoked node again, and take" : "Take"} it down there`;
  return refusal(
    `Node ${node} is not in the plan's \`nodes\` and ${ordered ? "may be starting" : "reports running"} ${service}.`,
    `${stop} with \`tugd down ${service} --node ${node}\` or, if it is gone for good, run \`tugd node fence ${node} --destroyed --reason …\`.`,
  );
}
