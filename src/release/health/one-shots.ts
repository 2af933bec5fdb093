// A server that is told to stop exits with 0 too, and the Engine API does not say which of the two happened.
import { uptime } from "node:os";
import { join } from "node:path";
import type { ContainerDetails } from "../../clients/engine.ts";
import type { Release } from "../../state/release-record.ts";
import type { Stack } from "../stack.ts";
import type { Finding } from "./examine.ts";
import { inspectStack } from "./watch.ts";

/** A stop takes its grace period, so its `kill` can come this long before the container's end. */
const STOP_LOOKBACK_MS = 60_000;

/** Turns `complete` into `stopped` unless the container provably ended by itself: it was up when it was judged. */
export async function doubtCompletion(stack: Stack, release: Release, finding: Finding): Promise<Finding> {
  const { container, service, state } = finding;
  if (state !== "complete" || !container || release.services[service]?.role === "one-shot") return finding;
  if (await endedByItself(stack, container)) return finding;
  return { ...finding, state: "stopped", reason: `${container.name} was stopped` };
}

async function endedByItself(stack: Stack, container: ContainerDetails): Promise<boolean> {
  const actions = await stack.node.engine.pastActions(container.id, container.finishedAtMs - STOP_LOOKBACK_MS);
  const lastRun = actions.slice(actions.lastIndexOf("start") + 1);
  const byHand = await stoppedByHand(stack, container);
  if (byHand || lastRun.includes("kill")) return false;
  // The engine remembers only its last 256 events, which health checks use up within minutes.
  return lastRun.includes("die") || (byHand === false && (await engineRanThrough(stack, container)));
}

/** The mark by which the engine honours `unless-stopped`. It is in a file of the engine's own, which may be out of reach. */
async function stoppedByHand({ node }: Stack, { id }: ContainerDetails): Promise<boolean | undefined> {
  const [root = "/"] = (await node.engine.info()).storageRoots;
  const mark = await node.disk
    .read(join(root, "containers", id, "config.v2.json"))
    .then((bytes) => JSON.parse(String(bytes)).HasBeenManuallyStopped)
    .catch(() => undefined);
  return typeof mark === "boolean" ? mark : undefined;
}

/** An engine that shuts down marks nothing, but it stops every container: one that still runs proves that it did not. */
async function engineRanThrough(stack: Stack, { finishedAtMs }: ContainerDetails): Promise<boolean> {
  // Start times from another boot may come from a clock that was not set yet.
  const agoMs = stack.node.clock.now() - finishedAtMs;
  if (agoMs < 0 || agoMs > uptime() * 1000) return false;
  return (await inspectStack(stack)).some(
    ({ state, startedAtMs }) => state === "running" && startedAtMs < finishedAtMs,
  );
}
