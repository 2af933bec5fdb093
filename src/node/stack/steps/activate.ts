import { Failure, isFailure } from "../../../core/failure.ts";
import { shortSha } from "../../../core/text.ts";
import type { Admitted } from "../gates.ts";
import { removeUnlabelled } from "../health/unlabelled.ts";
import { reviveFailure, SpareFailure, type StepResult, storeFailure } from "../result.ts";
import type { LockedStack } from "../stack.ts";
import { type DeployIntent, wasHealthy } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";
import { type EngineWatch, watchForRestart } from "./attempt.ts";
import { endSeal } from "./in-use.ts";
import { runJobs } from "./jobs.ts";
import { withJobsThatRan } from "./jobs-that-ran.ts";
import { promote, recordFailure, recordSuccess } from "./record.ts";
import { recordEndingsSince, type Starting, startRelease } from "./start.ts";

/** These are the release's own fault. Anything else, such as a lost engine, leaves the intent for the next tick. */
function condemns(error: unknown): error is Failure {
  return isFailure(error, "UNHEALTHY", "START_FAILED", "JOB_FAILED", "BUNDLE_PATH", "DATA_CONFLICT");
}

/** Carries the recorded deploy to its end, from whichever step it has reached: a crash and a first run are one path. */
export async function activate(
  stack: LockedStack,
  admitted: Admitted,
  signal: AbortSignal,
  helper?: Starting["helper"],
): Promise<StepResult> {
  const intent = deployIntent(stack);
  const going = { admitted, signal, helper, engine: watchForRestart(stack.node) };
  try {
    if (intent.step === "restore") return await restore(stack, going);
    const release = await readRelease(stack.node.disk, stack.paths, intent.release);
    if (intent.data || stack.journal.restoring) await bringData(stack, release, going);
    const failure = await advance(stack, release, going);
    return failure ? await rollBack(stack, failure, release, going) : await recordSuccess(stack, intent);
  } catch (error) {
    if (!isFailure(error, "DOCKER_MISSING", "ENGINE_UNAVAILABLE", "INTERRUPTED") && !signal.aborted) throw error;
    const [code, fact] = signal.aborted
      ? (["INTERRUPTED", "Stopped in the middle of a deploy."] as const)
      : (["ENGINE_UNAVAILABLE", (error as Failure).message] as const);
    throw new Failure(code, fact, { remedy: "The next tick or `tugd apply` finishes it.", cause: error });
  }
}

interface Going extends Pick<Starting, "admitted" | "signal" | "helper"> {
  readonly engine: EngineWatch;
}

function deployIntent({ journal }: LockedStack): DeployIntent {
  if (journal.intent?.kind !== "deploy") throw new Error("No deploy is under way");
  return journal.intent;
}

/** If that fails before any data is touched, the deploy is over, and a repair starts what it had stopped. */
async function bringData(stack: LockedStack, release: Release, { signal }: Going): Promise<void> {
  const { replaceData } = await import("./replace-data.ts");
  await replaceData(stack, deployIntent(stack).data, { release, signal }).catch(async (error: unknown) => {
    if (isFailure(error, "DATA_RESTORE_FAILED") && !stack.journal.restoring) await stack.record({ intent: null });
    throw error;
  });
}

/** Jobs, promotion, `compose up` and health. Gives the failure that condemns the release, if any. */
async function advance(stack: LockedStack, release: Release, going: Going): Promise<Failure | undefined> {
  const starting = { ...going, release };
  try {
    await removeUnlabelled(stack);
    if (deployIntent(stack).step === "jobs") {
      await runJobs(stack, deployIntent(stack), starting);
      await stack.record({ intent: { ...deployIntent(stack), step: "switch" } });
    }
    stack.enter("starting");
    stack.log.info(`Starting ${shortSha(release.sha)}.`);
    await promote(stack, release.id);
    await startRelease(stack, starting);
    return undefined;
  } catch (cause) {
    const error = await going.engine.excuse(cause);
    if (!condemns(error)) throw error;
    // A full disk must not keep the old release from being restored.
    await recordEndingsSince(stack, release, deployIntent(stack).started_at).catch(() => undefined);
    return error;
  }
}

async function rollBack(stack: LockedStack, failure: Failure, release: Release, going: Going): Promise<StepResult> {
  const intent = deployIntent(stack);
  const stored = storeFailure(stack, await withJobsThatRan(stack, failure, release, intent));
  stack.log.warn(`${shortSha(release.sha)} failed: ${failure.message}`);
  // What ran before has not written the data that is there now.
  const fallback = intent.data ? undefined : fallbackFor(stack, intent, release, failure);
  if (fallback) {
    const { sealed, snapshot, started_at } = intent;
    const plain = { ...stored, fact: storeFailure(stack, failure).fact };
    const data = sealed && snapshot ? { snapshot, key: `failed ${snapshot} ${started_at}`, failure: plain } : undefined;
    try {
      const restore = { release: fallback, failure: stored, data };
      await stack.record({ intent: { ...intent, step: "restore", restore } });
    } catch (error) {
      // The bad release may itself have filled the disk. Starting the old one again takes no space, and the
      // intent stays, so a later tick puts the records right.
      const previous = await readRelease(stack.node.disk, stack.paths, fallback);
      await startRelease(stack, { ...going, release: previous });
      throw error;
    }
    return restore(stack, going);
  }
  const { current, healthy } = stack.journal;
  if (intent.step === "jobs" && current && !intent.data) {
    return recordFailure(stack, intent, {
      failure: stored,
      runs: current,
      outlook: `${shortSha(current.sha)} was left as it was, but for what the jobs depend on.`,
    });
  }
  await promote(stack, release.id);
  const why = intent.data
    ? "the data was replaced with it"
    : current?.release === release.id
      ? "it already ran here"
      : healthy.length === 0
        ? "no healthy release came before it"
        : "auto_rollback is false";
  return recordFailure(stack, intent, {
    failure: stored,
    runs: intent,
    wasStarted: stored.step === "health",
    outlook: `${shortSha(release.sha)} was left for inspection: ${why}.`,
  });
}

function fallbackFor(
  { journal }: LockedStack,
  intent: DeployIntent,
  release: Release,
  failure: Failure,
): string | undefined {
  const { current, healthy } = journal;
  const provedCurrent = wasHealthy(journal, current?.release) ? current?.release : undefined;
  // Only what the jobs or the spare depend on has been replaced, and that is undone whatever `auto_rollback` says.
  if (intent.step === "jobs" || failure instanceof SpareFailure) return provedCurrent;
  if (!release.manifest.auto_rollback || provedCurrent === release.id) return undefined;
  return provedCurrent ?? healthy.findLast((entry) => entry.release !== release.id)?.release;
}

/** Needs nothing but this node: the release's files, secrets and images are all here. */
async function restore(stack: LockedStack, going: Going): Promise<StepResult> {
  const intent = deployIntent(stack);
  const { current, healthy } = stack.journal;
  if (!intent.restore) throw new Error("The intent names nothing to restore");
  const { release: id, data } = intent.restore;
  let { failure } = intent.restore;
  let withData = "";
  const sha = healthy.find((entry) => entry.release === id)?.sha ?? "";
  const runs = current?.release === id ? current : { release: id, sha, generation: null, origin: intent.origin };
  stack.enter("rollback");
  stack.log.info(`Restoring ${shortSha(sha)}.`);
  try {
    const release = await readRelease(stack.node.disk, stack.paths, id);
    if (data) {
      const why = await (await import("./undo-data.ts")).undoData(stack, data, { release, signal: going.signal });
      failure = why ? { ...failure, fact: `${failure.fact} ${why}` } : data.failure;
      if (why) await endSeal(stack);
      else withData = `, with the data of the snapshot ${data.snapshot}`;
    }
    await promote(stack, id);
    await startRelease(stack, { ...going, release });
  } catch (cause) {
    const error = await going.engine.excuse(cause);
    if (!condemns(error) && !isFailure(error, "STATE_DAMAGED")) throw error;
    const fact = `${shortSha(intent.sha)} failed (${reviveFailure(failure)}) and restoring ${shortSha(sha)} failed too: ${error.message}`;
    const both = {
      ...storeFailure(stack, new Failure("RESTORE_FAILED", fact)),
      container_logs: failure.container_logs + storeFailure(stack, error).container_logs,
    };
    return recordFailure(stack, intent, {
      failure: both,
      runs,
      outlook: `${shortSha(sha)} was left as the current release${withData}.`,
    });
  }
  const result = await recordFailure(stack, intent, {
    failure,
    runs,
    wasStarted: true,
    outlook: `${shortSha(sha)} was restored${withData}.`,
  });
  return { ...result, work: "rollback" };
}
