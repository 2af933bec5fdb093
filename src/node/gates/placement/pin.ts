import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import type { Host } from "./enforcer.ts";
import { containersOf } from "./state.ts";

/** The stack's containers that the engine would restart by itself, now or once they have been started. */
export async function unpinnedContainers(host: Host, stack: string): Promise<ContainerDetails[]> {
  return (await containersOf(host, stack)).filter(({ restartPolicy }) => !["no", ""].includes(restartPolicy));
}

/** Gives them the restart policy `no` in place, which restarts nothing. Hold the stack lock. */
export async function pinContainers(host: Host, stack: string): Promise<void> {
  for (const { id, name } of await unpinnedContainers(host, stack)) {
    await host.engine.setRestartPolicy(id, "no");
    host.log.info(`It is placed, so ${name} now has the restart policy "no".`, { stack });
  }
}
