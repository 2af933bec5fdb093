import type { Release } from "../../state/release-record.ts";
import type { Stack } from "../stack.ts";
import type { Finding } from "./examine.ts";

/** A stop takes its grace period, so its `kill` can come this long before the container's end. */
const STOP_LOOKBACK_MS = 60_000;

/** A server that is told to stop exits with 0 too. Only the engine's recent events tell it from a one-shot's end. */
export async function doubtCompletion({ node }: Stack, release: Release, finding: Finding): Promise<Finding> {
  const { container, service, state } = finding;
  if (state !== "complete" || !container || release.services[service]?.role === "one-shot") return finding;
  const actions = await node.engine.pastActions(container.id, container.finishedAtMs - STOP_LOOKBACK_MS);
  const lastRun = actions.slice(actions.lastIndexOf("start") + 1);
  // With no record left, as after a reboot, the service counts as stopped: it was up when its release was judged.
  const endedByItself = lastRun.includes("die") && !lastRun.includes("kill");
  return endedByItself ? finding : { ...finding, state: "stopped", reason: `${container.name} was stopped` };
}
