import type { LockedStack } from "../stack.ts";

/** Stops a container within its grace period, and removes it. Its volumes stay. */
export async function dismiss({ node }: LockedStack, id: string): Promise<void> {
  await node.engine.control(id, "stop");
  await node.engine.removeContainer(id);
}
