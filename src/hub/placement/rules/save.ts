import { canonicalJson } from "../../../core/canonical-json.ts";
import type { Failure } from "../../../core/failure.ts";
import { isOwner, isRegistered, own, ownersOf } from "../../../protocol/placement/ownership.ts";
import type { Plan } from "../../../protocol/placement/plan.ts";
import { passingRefusal, refusal } from "../../../protocol/placement/refusals.ts";
import {
  type Answered,
  type Evidence,
  lacksProtocol,
  objectionsTo,
  outsiderRefusal,
  outsiders,
  probeKey,
  probesOf,
  refuseAny,
} from "./probes.ts";
import { heldRefusal } from "./reserve.ts";
import { dropStopped, mark, revivalRefusal } from "./revival.ts";
import type { Fence, Move, PlacementState, Probe } from "./state.ts";

function stacksInEither(before: Plan, after: Plan): string[] {
  return Object.keys({ ...before.deployments, ...after.deployments });
}

/** Everything that can refuse a valid plan with no node contacted. Gives the questions that remain. */
export function vetSave(stored: PlacementState, plan: Plan): Probe[] {
  if (plan.revision !== stored.plan.revision) {
    throw refusal(
      `The plan is based on revision ${plan.revision}, but the current revision is ${stored.plan.revision}.`,
      "Read it again with `tugd placement show`, and make your change to that.",
    );
  }
  const stacks = stacksInEither(stored.plan, plan);
  refuseAny([
    ...stored.reservations.map(heldRefusal),
    ...stored.moves.map((move) => moveRefusal(stored, move, plan)),
    ...stacks.filter((stack) => changes(stored.plan, plan, stack)).map((stack) => revivalRefusal(stored, plan, stack)),
  ]);
  const after = { ...stored, fences: fencesAfter(stored, plan) };
  const probes = stacks.flatMap((stack) => [...probesOf(stored, stack), ...probesOf(after, stack, plan.nodes)]);
  return [...new Map(probes.map((probe) => [probeKey(probe), probe])).values()];
}

/** Saves a vetted plan, given the answers to its questions. */
export function save(stored: PlacementState, plan: Plan, evidence: Evidence): PlacementState {
  const before = stored.plan;
  refuseAny([
    ...objectionsTo(evidence, (answered) => objectionTo(answered, before, plan)),
    ...outsiders(stored, evidence.reports, stacksInEither(before, plan), [before, plan]).map(outsiderRefusal),
  ]);
  const saved = {
    ...stored,
    plan: { ...plan, revision: plan.revision + 1 },
    fences: fencesAfter(stored, plan),
  };
  // Whatever runs where it was not placed before was started with a restart policy of its own.
  const found = evidence.probeResults.filter(
    (seen) => "state" in seen && seen.state.running && !isOwner(before, seen.service, seen.node),
  );
  return mark(dropStopped(saved, evidence.probeResults), found);
}

/** An agent of another kind never enrols, so its fence ends when a plan lists it anew. */
function fencesAfter({ fences, plan: before }: PlacementState, after: Plan): Fence[] {
  return fences.filter(({ node }) => isRegistered(before, node) || !isRegistered(after, node));
}

function objectionTo(answered: Answered, before: Plan, after: Plan): Failure | undefined {
  const { service, node, state } = answered;
  const stop = `Stop it there first, with \`tugd down ${service} --node ${node}\` or, on that node, \`tugd remove ${service}\` (\`docker compose -p ${service} down\` if it is not tugd's)`;
  if (state.busy) {
    return passingRefusal(
      `Node ${node} is busy with ${service}.`,
      "Let it finish, or run `tugd tick` there to recover.",
    );
  }
  if (state.running && !isOwner(after, service, node)) {
    const movable = isOwner(before, service, node) && ownersOf(after, service) !== undefined;
    return refusal(
      `${service} is running on node ${node}, where the new plan does not allow it.`,
      movable ? `Use \`tugd placement move ${service} --to NODE\`.` : `${stop}.`,
    );
  }
  if (state.running && isRegistered(before, node) && before.nodes[node] !== after.nodes[node]) {
    return refusal(`${service} is running on node ${node}, whose address would change.`, `${stop}.`);
  }
  return isOwner(after, service, node) ? lacksProtocol(answered) : undefined;
}

function changes(before: Plan, after: Plan, stack: string): boolean {
  return canonicalJson(own(before.deployments, stack)) !== canonicalJson(own(after.deployments, stack));
}

/** A move has taken, or is about to take, a stack down on the word of the plan as it is. */
function moveRefusal({ plan: before }: PlacementState, move: Move, after: Plan): Failure | undefined {
  const untouched = !changes(before, after, move.service) && isRegistered(after, move.to);
  if (untouched || move.phase === "failed") return undefined;
  return refusal(
    `${move.service} is being moved from node ${move.from} to ${move.to}.`,
    `Let the move finish, or run \`tugd placement move ${move.service} --cancel\`.`,
  );
}

/** Lists a node that has just enrolled. No stack changes hands, so no other node needs to be asked. */
export function register(stored: PlacementState, node: string, address: string | null): PlacementState {
  const { plan } = stored;
  if (own(plan.nodes, node) === address) return stored;
  return { ...stored, plan: { ...plan, revision: plan.revision + 1, nodes: { ...plan.nodes, [node]: address } } };
}
