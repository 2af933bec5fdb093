import { Failure } from "../../core/failure.ts";
import type { Ownership } from "./authority.ts";
import { isExcluded, isRegistered, ownersOf } from "./ownership.ts";

// The hub and a node refuse a start in the same words.

/** Stands until somebody changes something. */
export function refusal(fact: string, remedy: string): Failure {
  return new Failure("PLACEMENT_REFUSED", fact, { remedy });
}

/** Expected to end by itself. */
export function passingRefusal(fact: string, remedy: string): Failure {
  return new Failure("PLACEMENT_BLOCKED", fact, { remedy });
}

export function enrol(node: string): string {
  return `Enrol it with \`tugd node add ${node} --placement\``;
}

export function excludedRefusal(plan: Ownership, service: string, node: string): Failure | undefined {
  if (!isExcluded(plan, service, node)) return undefined;
  return refusal(
    `The plan gives ${service} to node ${ownersOf(plan, service)?.join(", ")}, not to ${node}.`,
    `To run it there, run \`tugd placement move ${service} --to ${node}\`.`,
  );
}

export function unlistedRefusal(plan: Ownership, node: string): Failure | undefined {
  if (isRegistered(plan, node)) return undefined;
  return refusal(
    `Node ${node} is not in the plan's \`nodes\`.`,
    `${enrol(node)}, or add it with \`tugd placement apply\`.`,
  );
}
