import { toFailure } from "../../../core/failure.ts";
import type { Clock } from "../../../platform/clock.ts";
import { plainlyHealthy } from "../health/examine.ts";
import type { LockedStack } from "../stack.ts";
import { appliedRelease } from "../state/journal.ts";
import { readRelease } from "../state/release-record.ts";
import { repairStack } from "./repair.ts";

/** Most deploys are prepared sooner, and so never pay for a look. */
const LOOK_EVERY_MS = 5000;

/** Repeats `look`, which must not throw. The result ends that, and resolves once no look is under way. */
export function keepLooking(
  clock: Clock,
  signal: AbortSignal,
  look: (signal: AbortSignal) => Promise<unknown>,
): () => Promise<void> {
  const stop = new AbortController();
  const end = (): void => stop.abort();
  signal.addEventListener("abort", end);
  const looking = (async () => {
    while (!signal.aborted && !stop.signal.aborted) {
      await clock.sleep(LOOK_EVERY_MS, stop.signal).then(
        () => look(stop.signal),
        () => undefined,
      );
    }
  })();
  return () => {
    signal.removeEventListener("abort", end);
    end();
    return looking;
  };
}

/** A download, a pull or a build can hold the stack's lock for an hour. What runs is repaired in the meantime. */
export function keepingUp<T>(stack: LockedStack, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
  const stopLooking = keepLooking(stack.node.clock, signal, (until) =>
    repairIfBroken(stack, until).catch((error) => stack.log.debug(`No repair was made: ${toFailure(error)}`)),
  );
  return work().finally(stopLooking);
}

async function repairIfBroken(stack: LockedStack, signal: AbortSignal): Promise<void> {
  const { node, name, paths, journal, log } = stack;
  if (!journal.current || !appliedRelease(journal) || journal.intent) return;
  const release = await readRelease(node.disk, paths, journal.current.release);
  if (plainlyHealthy(release, journal, await node.engine.containers(name))) return;
  const { work, detail } = await repairStack(stack, signal);
  if (work && detail) log.info(detail);
}
