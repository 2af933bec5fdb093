import { type Failure, toFailure } from "../../core/failure.ts";
import type { Agent } from "./agent.ts";

/** What ends every round, whatever came of it. Only a state that cannot be saved counts as a failure. */
export async function wrapUp(agent: Agent, signal: AbortSignal): Promise<Failure | undefined> {
  const { hub, memory, node } = agent;
  // The hub is often the vault too, and its Retry-After covers both.
  if (hub?.quietMs() === 0 && !signal.aborted) await hub.credentials.upkeep(signal);
  await writeTextfile(agent).catch((error: unknown) => node.log.warn(`No metrics were written. ${toFailure(error)}`));
  return memory.save();
}

async function writeTextfile(agent: Agent): Promise<void> {
  const { config, disk } = agent.node;
  if (!config.metrics.textfile) return;
  const { renderMetrics } = await import("./metrics.ts");
  await disk.write(config.metrics.textfile, await renderMetrics(agent), 0o644);
}
