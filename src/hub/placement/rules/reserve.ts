import type { Failure } from "../../../core/failure.ts";
import type { ActivateRequest } from "../../../protocol/placement/authority.ts";
import { isExcluded, ownersOf } from "../../../protocol/placement/ownership.ts";
import {
  enrol,
  excludedRefusal,
  passingRefusal,
  refusal,
  unlistedRefusal,
} from "../../../protocol/placement/refusals.ts";
import {
  type Answered,
  type Evidence,
  lacksProtocol,
  objectionsTo,
  outsiderRefusal,
  outsiders,
  probesOf,
  refuseAny,
} from "./probes.ts";
import { dropStopped, mark, revivalRefusal } from "./revival.ts";
import { isDraining, isFenced, moveOf, type PlacementState, type Probe, type Reservation } from "./state.ts";

/** Everything that can refuse a reservation with no node contacted. Gives the questions that remain. */
export function vetReservation(stored: PlacementState, request: ActivateRequest): Probe[] {
  const { service, node, stop_revision: stopRevision } = request;
  const placed = ownersOf(stored.plan, service) !== undefined;
  const stop = typeof stopRevision === "number";
  const rival = stored.reservations.find((held) => held.service === service && (placed || held.node === node));
  refuseAny([
    nodeRefusal(stored, node),
    stop ? stopRefusal(stored, request) : startRefusal(stored, request),
    rival && heldRefusal(rival),
  ]);
  return placed && !stop ? probesOf(stored, service) : [];
}

/** Grants a vetted request, given the answers to its questions. */
export function reserve(
  stored: PlacementState,
  { service, node, stop_revision }: ActivateRequest,
  evidence: Evidence,
  token: string,
  atMs?: number,
): PlacementState {
  const { plan } = stored;
  const placed = ownersOf(plan, service) !== undefined;
  const intrusion = (answered: Answered): Failure | undefined =>
    answered.state.running && isExcluded(plan, service, answered.node)
      ? refusal(
          `${service} is running on node ${answered.node}, where the plan does not allow it.`,
          `Its agent takes it down at its next tick; or run \`docker compose -p ${service} down\` there.`,
        )
      : undefined;
  refuseAny([
    ...objectionsTo(evidence, (answered) => intrusion(answered) ?? lacksProtocol(answered)),
    ...outsiders(stored, evidence.reports, placed && typeof stop_revision !== "number" ? [service] : []).map(
      outsiderRefusal,
    ),
  ]);
  const reserved = {
    ...stored,
    reservations: [...stored.reservations, { service, token, node, revision: plan.revision, atMs }],
    granted: stored.granted + 1,
  };
  return placed ? dropStopped(reserved, evidence.probeResults) : mark(reserved, [{ service, node }]);
}

export function heldRefusal({ service, node }: Reservation): Failure {
  return passingRefusal(
    `Node ${node} holds a reservation for ${service}.`,
    `Wait for it to finish; if it has crashed, run \`tugd placement recover ${service}\`.`,
  );
}

function nodeRefusal(stored: PlacementState, node: string): Failure | undefined {
  if (isFenced(stored, node)) return refusal(`Node ${node} is fenced.`, `${enrol(node)} to bring it back.`);
  return unlistedRefusal(stored.plan, node);
}

function stopRefusal({ plan }: PlacementState, { service, node, stop_revision }: ActivateRequest): Failure | undefined {
  if (stop_revision !== plan.revision) {
    return passingRefusal(
      `Node ${node} would stop ${service} on the word of revision ${stop_revision}, but the plan is at ${plan.revision}.`,
      "Read the plan again.",
    );
  }
  if (isExcluded(plan, service, node)) return undefined;
  return refusal(`The plan does not exclude node ${node} from running ${service}.`, "Leave it running.");
}

function startRefusal(stored: PlacementState, { service, node }: ActivateRequest): Failure | undefined {
  const move = moveOf(stored, service);
  if (move?.to === node) {
    return passingRefusal(
      `${service} is being moved to node ${node}, and must first be down on node ${move.from}.`,
      "It starts once that is proven.",
    );
  }
  const excluded = excludedRefusal(stored.plan, service, node);
  if (excluded) return excluded;
  if (!ownersOf(stored.plan, service)) return undefined;
  if (!isDraining(stored, service, node)) return revivalRefusal(stored, stored.plan, service);
  return refusal(
    `${service} is being moved away from node ${node}.`,
    `Let the move finish, or run \`tugd placement move ${service} --cancel\`.`,
  );
}
