// How an attempt that did not succeed is named and remembered.
import { backoffMs } from "../../../core/duration.ts";
import { Failure, isFailure, toFailure } from "../../../core/failure.ts";
import type { FailureCode } from "../../../core/failures/table.ts";
import type { Node } from "../node.ts";
import { type StepResult, storeFailure } from "../result.ts";
import { keyOf, revisionOf, type Spec } from "../spec.ts";
import type { LockedStack, Stack } from "../stack.ts";
import type { Journal, StoredFailure } from "../state/journal.ts";

const RETRY = { firstMs: 2000, capMs: 300_000 };

/** What an engine that stops or restarts can look like. */
const ENGINE_SYMPTOMS: FailureCode[] = [
  "DOCKER_MISSING",
  "IMAGE_PENDING",
  "BUILD_FAILED",
  "JOB_FAILED",
  "START_FAILED",
  "UNHEALTHY",
  "DOWN_FAILED",
];

type StoredAttempt = NonNullable<Journal["attempt"]>;
type Attempted = Pick<StoredAttempt, "order" | "sha" | "generation">;

/** The first retry is free, so that what an operator has just put right works at the next tick. */
export function nextAttempt(
  stack: Stack,
  { order, sha, generation }: Attempted,
  cause: Failure | StoredFailure,
): StoredAttempt {
  const { journal, node } = stack;
  const [failure, leastMs = 0] = isFailure(cause) ? [storeFailure(stack, cause), cause.retryAfterMs] : [cause];
  const before = journal.attempt?.order === order ? journal.attempt : undefined;
  const tries = (before?.tries ?? 0) + 1;
  const same_code = (before?.failure.code === failure.code ? before.same_code : 0) + 1;
  const wait_ms = Math.max(leastMs, tries === 1 ? 0 : backoffMs(tries - 1, RETRY, node.random));
  return { order, sha, generation, failure, tries, same_code, at: node.clock.now(), wait_ms };
}

/** A spec's failure outlasts a rotation of secrets in the release that still runs. Forgotten, it would be tried again. */
export function outlastsRotation({ attempt, current }: Journal): boolean {
  return attempt !== null && (attempt.sha !== current?.sha || attempt.generation !== current.generation);
}

export interface EngineWatch {
  /** Whether it answered when the watch began. */
  readonly answered: Promise<boolean>;
  /** Gives a delay in place of an error that came while the engine was away, or across its restart. */
  excuse(error: unknown): Promise<unknown>;
}

export function watchForRestart({ engine }: Node): EngineWatch {
  // No number equals NaN, not even itself.
  const ask = (): Promise<number | null> => engine.startedAtMs().catch(() => Number.NaN);
  const before = ask();
  return {
    answered: before.then((ms) => !Number.isNaN(ms)),
    async excuse(error) {
      if (!isFailure(error, ...ENGINE_SYMPTOMS) || (await before) === (await ask())) return error;
      const fact =
        error.code === "DOCKER_MISSING" ? error.message : "The Docker engine stopped or restarted meanwhile.";
      return new Failure("ENGINE_UNAVAILABLE", fact, { remedy: "It goes on once the engine answers.", cause: error });
    },
  };
}

/** Runs work that is repeated at every tick until it ends, and enters what stops it, so that the status can tell. */
export async function guardAttempt(
  stack: LockedStack,
  spec: Spec,
  work: () => Promise<StepResult | undefined>,
): Promise<StepResult | undefined> {
  const engine = watchForRestart(stack.node);
  try {
    return await work();
  } catch (error) {
    const failure = toFailure(await engine.excuse(error));
    await recordObstacle(stack, spec, failure).catch(() => undefined);
    throw failure;
  }
}

async function recordObstacle(stack: LockedStack, spec: Spec, failure: Failure): Promise<void> {
  const { intent, attempt, local_spec } = stack.journal;
  const isFinal = failure.policy.retry === "republish";
  if (isFinal || failure.code === "INTERRUPTED" || local_spec || (intent?.kind === "deploy" && intent.rotation)) return;
  const revision = revisionOf(spec);
  const attempted: Attempted = revision
    ? { ...revision, order: keyOf(revision) }
    : spec.revision !== "absent" && intent?.kind === "deploy"
      ? intent
      : { order: "down", sha: "", generation: spec.revision ? spec.generation : intent?.generation };
  // It is no try of the spec behind it, so it adds nothing to that one's wait.
  const next = { ...nextAttempt(stack, attempted, failure), tries: 0, wait_ms: 0 };
  const gist = (one: StoredAttempt): string => JSON.stringify([one.order, one.generation, one.failure.fact]);
  const isKnown =
    attempt && gist(attempt) === gist(next) && (intent?.kind !== "deploy" || attempt.at >= intent.started_at);
  if (!isKnown) await stack.record({ attempt: next });
}
