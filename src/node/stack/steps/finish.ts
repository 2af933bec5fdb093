import { isFailure } from "../../../core/failure.ts";
import { shortSha } from "../../../core/text.ts";
import type { Admitted } from "../gates.ts";
import { allOwn } from "../health/own-containers.ts";
import type { StepResult } from "../result.ts";
import type { Target } from "../spec.ts";
import type { LockedStack } from "../stack.ts";
import { appliedRelease, type DeployIntent } from "../state/journal.ts";
import { readRelease } from "../state/release-record.ts";
import { activate } from "./activate.ts";
import { removeContainers, takeDown } from "./down.ts";
import { promote } from "./record.ts";
import { recordEndingsSince, startRelease } from "./start.ts";

/** Finishes or undoes the work that the journal says was under way. The lock proves that nothing else still is at it. */
export async function finish(
  stack: LockedStack,
  wanted: Target | undefined,
  signal: AbortSignal,
): Promise<StepResult | undefined> {
  const { intent } = stack.journal;
  if (!intent) return undefined;
  // Whether to purge was settled when it began.
  if (intent.kind === "down") return takeDown(stack, intent, signal);

  // This write also proves that the disk can record the result, before any container is touched.
  await stack.node.disk.makeFolder(stack.paths.staging);
  await stack.record({});
  // An accepted loss leaves an intent with no key, so that its jobs run again.
  if (intent.order !== "" || intent.step !== "jobs") {
    stack.log.warn(
      `The deploy of ${shortSha(intent.sha)} was interrupted in its step "${intent.step}"; going on from there.`,
    );
  }
  return stack.node.admission.admit(stack.name, "recover", async (admitted) => {
    if (intent.step !== "restore" && !(await mayGoOn(stack, intent, wanted, signal)))
      return undo(stack, admitted, signal);
    return activate(stack, admitted, signal);
  });
}

async function mayGoOn(
  stack: LockedStack,
  intent: DeployIntent,
  wanted: Target | undefined,
  signal: AbortSignal,
): Promise<boolean> {
  // It brings the code that reads bundles, which an idle tick has no use for.
  const { usableRelease } = await import("../prepare/stage/retained.ts");
  const release = await usableRelease(stack, intent.release);
  if (!release) return false;
  // A one-shot that ended while nobody watched must not run again.
  await recordEndingsSince(stack, release, intent.started_at);
  if (!intent.gated) return true;

  const gate = wanted?.sha === intent.sha ? wanted.gate : undefined;
  return gate
    ? gate.confirm(release, signal).then(
        () => true,
        () => false,
      )
    : false;
}

/** Goes back without blaming the new release, which stays held if it was. */
async function undo(stack: LockedStack, admitted: Admitted, signal: AbortSignal): Promise<undefined> {
  const { node, paths, journal, log } = stack;
  const previous = appliedRelease(journal);
  log.warn(
    `It cannot go on now, so ${previous ? `${shortSha(previous.sha)} is restored` : "its containers are removed"}.`,
  );
  let { own } = journal.watch;
  if (previous) {
    await promote(stack, previous.release);
    try {
      await startRelease(stack, { release: await readRelease(node.disk, paths, previous.release), admitted, signal });
      own = allOwn({ id: previous.release }, await node.engine.containers(stack.name));
    } catch (error) {
      // A repair reports a release that is damaged or not healthy; the intent must end either way.
      if (!isFailure(error) || (error.policy.retry !== "republish" && error.code !== "STATE_DAMAGED")) throw error;
    }
  } else {
    await removeContainers(stack, { volumes: false, signal });
    await node.disk.remove(paths.current);
  }
  await stack.record({ intent: null, current: previous, watch: { ...stack.journal.watch, own } });
  return undefined;
}
