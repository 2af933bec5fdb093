import type { ContainerDetails } from "../../clients/engine.ts";
import type { Clock } from "../../system/clock.ts";
import { withForeign } from "../foreign.ts";
import type { Stack } from "../stack.ts";
import { type Expectation, examine, type Finding, isBroken, isGood } from "./examine.ts";

/** Events do the waking; this only covers one that was lost. */
const LONGEST_NAP_MS = 2000;

export async function inspectStack(stack: Stack): Promise<ContainerDetails[]> {
  const { node, name } = stack;
  const listed = await node.engine.containers(name);
  const details = await Promise.all(listed.map(({ id }) => node.engine.inspect(id)));
  return withForeign(
    stack,
    details.filter((container) => container !== undefined),
  );
}

export interface WatchOptions {
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
}

/**
 * Shows `judge` the stack's containers now and after each of their events, until it gives a result.
 * `last` is true once the time is up; `judge` can ask to be called again after `againInMs`.
 */
export async function watchStack<T>(
  stack: Stack,
  { timeoutMs, signal }: WatchOptions,
  judge: (containers: ContainerDetails[], last: boolean) => { result?: T; againInMs?: number },
): Promise<T> {
  const { engine, clock } = stack.node;
  const deadline = clock.elapsed() + timeoutMs;
  const following = new AbortController();
  let nap = new AbortController();
  const wake = (): void => nap.abort();
  signal.addEventListener("abort", wake);
  try {
    const events = await engine.events(stack.name, following.signal);
    void (async () => {
      for await (const _ of events) wake();
      wake();
    })();
    for (;;) {
      signal.throwIfAborted();
      nap = new AbortController();
      const leftMs = deadline - clock.elapsed();
      const verdict = judge(await inspectStack(stack), leftMs <= 0);
      if (verdict.result !== undefined) return verdict.result;
      const napMs = Math.min(verdict.againInMs ?? LONGEST_NAP_MS, LONGEST_NAP_MS, leftMs);
      await clock.sleep(Math.max(1, napMs), nap.signal).catch(() => undefined);
    }
  } finally {
    signal.removeEventListener("abort", wake);
    following.abort();
  }
}

/** The findings once all are good, one is broken, or the manifest's time is up. `only` narrows them to some services. */
export function awaitVerdict(
  stack: Stack,
  expected: Expectation,
  signal: AbortSignal,
  only?: readonly string[],
): Promise<Finding[]> {
  const { healthy_timeout_s, settle_s } = expected.release.manifest;
  const timeoutMs = Math.max(healthy_timeout_s, settle_s + 1) * 1000;
  const asWatched = watchedStarts(stack.node.clock);
  return watchStack(stack, { timeoutMs, signal }, (containers, last) => {
    const findings = examine(expected, containers.map(asWatched), stack.node.clock.now()).filter(
      ({ service }) => only?.includes(service) ?? true,
    );
    if (last || findings.every(isGood) || findings.some(isBroken)) return { result: findings };
    const pending = findings.filter((finding) => !isGood(finding));
    stack.node.progress?.(stack.name, `waiting: ${pending.map(({ reason }) => reason).join("; ")}`);
    return { againInMs: Math.min(...pending.map(({ settlesInMs }) => settlesInMs ?? Number.POSITIVE_INFINITY)) };
  });
}

/** A clock that is set back puts a start in the future. The container has been up at least since it was first seen. */
function watchedStarts(clock: Clock): (container: ContainerDetails) => ContainerDetails {
  const firstSeenMs = new Map<string, number>();
  return (container) => {
    const run = `${container.id} ${container.startedAtMs}`;
    const seenMs = firstSeenMs.get(run) ?? clock.elapsed();
    firstSeenMs.set(run, seenMs);
    return { ...container, startedAtMs: Math.min(container.startedAtMs, clock.now() - (clock.elapsed() - seenMs)) };
  };
}

export function restartCounts(containers: readonly ContainerDetails[]): Map<string, number> {
  return new Map(containers.map(({ id, restartCount }) => [id, restartCount]));
}
