import { Failure, isFailure } from "../../../core/failure.ts";
import { shortSha } from "../../../core/text.ts";
import type { Admitted } from "../gates.ts";
import { retireForeign } from "../health/unlabelled.ts";
import { reviveFailure, type StepResult, storeFailure } from "../result.ts";
import type { LockedStack } from "../stack.ts";
import { type DeployIntent, wasHealthy } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";
import { runJobs } from "./jobs.ts";
import { withJobsThatRan } from "./jobs-that-ran.ts";
import { promote, recordFailure, recordSuccess } from "./record.ts";
import { recordEndingsSince, type Starting, startRelease } from "./start.ts";

/** These are verdicts on the release. Anything else, such as a lost engine, leaves the intent for the next turn. */
function condemns(error: unknown): error is Failure {
  return isFailure(error, "UNHEALTHY", "START_FAILED", "JOB_FAILED", "BUNDLE_PATH", "DATA_CONFLICT");
}

/** Carries the recorded deploy to its end, from whichever step it has reached: a crash and a first run are one path. */
export async function activate(stack: LockedStack, admitted: Admitted, signal: AbortSignal): Promise<StepResult> {
  const intent = deployIntent(stack);
  try {
    if (intent.step === "restore") return await restore(stack, admitted, signal);
    const release = await readRelease(stack.node.disk, stack.paths, intent.release);
    const failure = await advance(stack, { release, admitted, signal });
    return failure ? await retreat(stack, failure, { release, admitted, signal }) : await recordSuccess(stack, intent);
  } catch (error) {
    if (!isFailure(error, "DOCKER_MISSING", "ENGINE_UNAVAILABLE", "INTERRUPTED") && !signal.aborted) throw error;
    const [code, fact] = signal.aborted
      ? (["INTERRUPTED", "Stopped in the middle of a deploy."] as const)
      : (["ENGINE_UNAVAILABLE", (error as Failure).message] as const);
    throw new Failure(code, fact, { remedy: "The next tick or `tugd apply` finishes it.", cause: error });
  }
}

function deployIntent({ journal }: LockedStack): DeployIntent {
  if (journal.intent?.kind !== "deploy") throw new Error("No deploy is under way");
  return journal.intent;
}

async function advance(stack: LockedStack, starting: Starting): Promise<Failure | undefined> {
  const { release } = starting;
  try {
    await retireForeign(stack);
    if (deployIntent(stack).step === "jobs") {
      await runJobs(stack, deployIntent(stack), starting);
      await stack.record({ intent: { ...deployIntent(stack), step: "switch" } });
    }
    stack.log.info(`Starting ${shortSha(release.sha)}.`);
    await promote(stack, release.id);
    await startRelease(stack, starting);
    return undefined;
  } catch (error) {
    if (!condemns(error)) throw error;
    // A full disk must not keep the old release from being restored.
    await recordEndingsSince(stack, release, deployIntent(stack).started_at).catch(() => undefined);
    return error;
  }
}

async function retreat(
  stack: LockedStack,
  failure: Failure,
  { release, admitted, signal }: Starting,
): Promise<StepResult> {
  const intent = deployIntent(stack);
  const stored = storeFailure(stack, await withJobsThatRan(stack, failure, release, intent));
  stack.log.warn(`${shortSha(release.sha)} failed: ${failure.message}`);
  const fallback = fallbackFor(stack, intent, release);
  if (fallback) {
    try {
      await stack.record({ intent: { ...intent, step: "restore", restore: { release: fallback, failure: stored } } });
    } catch (error) {
      // The bad release may itself have filled the disk. Starting the old one again takes no space, and the
      // intent stays, so a later turn puts the records right.
      const previous = await readRelease(stack.node.disk, stack.paths, fallback);
      await startRelease(stack, { release: previous, admitted, signal });
      throw error;
    }
    return restore(stack, admitted, signal);
  }
  const { current, healthy } = stack.journal;
  if (intent.step === "jobs" && current) {
    return recordFailure(stack, intent, {
      failure: stored,
      runs: current,
      outlook: `${shortSha(current.sha)} was left as it is, but for what the jobs depend on.`,
    });
  }
  await promote(stack, release.id);
  const why =
    current?.release === release.id
      ? "it already ran here"
      : healthy.length === 0
        ? "no healthy release came before it"
        : "auto_rollback is false";
  return recordFailure(stack, intent, {
    failure: stored,
    runs: intent,
    outlook: `${shortSha(release.sha)} stays for inspection: ${why}.`,
  });
}

function fallbackFor({ journal }: LockedStack, intent: DeployIntent, release: Release): string | undefined {
  const { current, healthy } = journal;
  const provedCurrent = wasHealthy(journal, current?.release) ? current?.release : undefined;
  // Only what the jobs depend on has been replaced, and that is undone whatever `auto_rollback` says.
  if (intent.step === "jobs") return provedCurrent;
  if (!release.manifest.auto_rollback || provedCurrent === release.id) return undefined;
  return provedCurrent ?? healthy.findLast((entry) => entry.release !== release.id)?.release;
}

/** Needs nothing but this node: the release's files, secrets and images are all here. */
async function restore(stack: LockedStack, admitted: Admitted, signal: AbortSignal): Promise<StepResult> {
  const intent = deployIntent(stack);
  const { current, healthy } = stack.journal;
  if (!intent.restore) throw new Error("The intent names nothing to restore");
  const { release: id, failure } = intent.restore;
  const sha = healthy.find((entry) => entry.release === id)?.sha ?? "";
  const runs = current?.release === id ? current : { release: id, sha, generation: null, origin: intent.origin };
  stack.log.info(`Restoring ${shortSha(sha)}.`);
  try {
    const release = await readRelease(stack.node.disk, stack.paths, id);
    await promote(stack, id);
    await startRelease(stack, { release, admitted, signal });
  } catch (error) {
    if (!condemns(error) && !isFailure(error, "STATE_DAMAGED")) throw error;
    const fact = `${shortSha(intent.sha)} failed (${reviveFailure(failure)}) and restoring ${shortSha(sha)} failed too: ${error.message}`;
    const both = {
      ...storeFailure(stack, new Failure("RESTORE_FAILED", fact)),
      container_logs: failure.container_logs + storeFailure(stack, error).container_logs,
    };
    return recordFailure(stack, intent, {
      failure: both,
      runs,
      outlook: `No healthy release is running; ${shortSha(sha)} is current.`,
    });
  }
  const turn = await recordFailure(stack, intent, {
    failure,
    runs,
    outlook: `${shortSha(sha)} was restored and now runs.`,
  });
  return { ...turn, work: "rollback" };
}
