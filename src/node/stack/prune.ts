import { LOCK_WAIT_MS } from "./by-hand.ts";
import type { Node } from "./node.ts";
import { withStack } from "./stack.ts";
import { listStacks } from "./state/paths.ts";
import { cleanUp } from "./steps/clean-up.ts";

/** Prunes every stack under its own lock alone, so it works beside the daemon. */
export async function pruneStacks(node: Node, signal: AbortSignal): Promise<void> {
  for (const name of await listStacks(node.disk, node.stateDir)) {
    await withStack(node, name, { waitMs: LOCK_WAIT_MS, signal }, (stack) => cleanUp(stack, true));
  }
}
