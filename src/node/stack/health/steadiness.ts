import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import type { Steadiness } from "../../../protocol/checkin.ts";
import type { Stack } from "../stack.ts";
import { readRelease } from "../state/release-record.ts";
import { CRASH_LOOP_RESTARTS, examine, isGood, runningExpectation } from "./examine.ts";
import { inspectStack } from "./watch.ts";

/** A release that the engine restarts after each crash is healthy whenever one looks; only its start times tell. */
export async function steadinessOf(stack: Stack, releaseId: string): Promise<Steadiness> {
  const { node, paths, journal } = stack;
  const [release, inspected] = await Promise.all([readRelease(node.disk, paths, releaseId), inspectStack(stack)]);
  const now = node.clock.now();
  // A start in the future came before the clock was set back, so that container has not restarted since.
  const containers = inspected.map((one) => (one.startedAtMs > now ? { ...one, startedAtMs: 0 } : one));
  const findings = examine(
    runningExpectation(release, journal.finished[release.sha] ?? [], containers),
    containers,
    now,
  );
  const newestFirst = findings
    .flatMap(({ container }) => container ?? [])
    .sort((a, b) => b.startedAtMs - a.startedAtMs);
  const ageMs = (container?: ContainerDetails): number => now - (container?.startedAtMs ?? 0);
  const looping = newestFirst.find(({ restartCount }) => restartCount >= CRASH_LOOP_RESTARTS);
  return {
    steady_ms: findings.every(isGood) ? ageMs(newestFirst[0]) : 0,
    crash_loop: looping && {
      detail: `${looping.name} keeps restarting (${looping.restartCount} times).`,
      ago_ms: ageMs(looping),
    },
  };
}
