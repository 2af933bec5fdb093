import type { Node } from "../stack/node.ts";
import { isDeployDue } from "../stack/reconcile.ts";
import type { Assignment } from "./assignments.ts";

const MAX_PARALLEL_UPKEEP = 16;

export type Lanes = <T>(assignment: Pick<Assignment, "deploys">, work: () => Promise<T>) => Promise<T>;

/** Bounds how many stacks are worked on at once. Deploys queue apart, so that slow pulls hold up no heartbeat or repair. */
export function createLanes(maxDeploys: () => number): Lanes {
  const deploys = lane(maxDeploys);
  const upkeep = lane(() => MAX_PARALLEL_UPKEEP);
  return (assignment, work) => (assignment.deploys ? deploys : upkeep)(work);
}

/** An order that failed before, or is for a paused stack, starts no deploy, and so must not queue behind those that do. */
export async function laneOf(node: Node, { stack, order, deploys }: Assignment): Promise<Pick<Assignment, "deploys">> {
  return { deploys: deploys && (await isDeployDue(node, stack, order)) };
}

function lane(width: () => number): <T>(work: () => Promise<T>) => Promise<T> {
  const waiting: (() => void)[] = [];
  let busy = 0;
  const admit = (): void => {
    for (; busy < width() && waiting.length > 0; busy++) waiting.shift()?.();
  };
  return async (work) => {
    await new Promise<void>((resolve) => {
      waiting.push(resolve);
      admit();
    });
    return work().finally(() => {
      busy--;
      admit();
    });
  };
}
