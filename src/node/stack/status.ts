// How a stack stands: `statusOf` decides it, and the check-in, `tugd status` and a tick's output only word it.

import { Failure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import type { Container } from "../../platform/engine/engine.ts";
import type { StackStatus } from "../../protocol/checkin.ts";
import type { Attempt, Running } from "../../protocol/status.ts";
import { lossFailure } from "./data/losses.ts";
import { dataReport } from "./data/observe.ts";
import { endedServices } from "./health/findings.ts";
import type { HealthNow } from "./health/now.ts";
import { isHeldForMove, moveStatus, tyingMove } from "./move/due.ts";
import type { Observed, View } from "./observe.ts";
import { isCarriedOut } from "./plan.ts";
import {
  aboutRelease,
  describeResult,
  failedResult,
  healthyResult,
  reportContainers,
  reviveFailure,
  type StackResult,
  type StepResult,
} from "./result.ts";
import { runStatuses } from "./runs/due.ts";
import { keyOf, revisionOf, type Spec } from "./spec.ts";
import { appliedRelease, type Journal } from "./state/journal.ts";
import { withDependencies } from "./steps/dependencies.ts";

export interface Status {
  readonly running: Running | null;
  readonly attempt: Attempt | null;
}

const STEP_NAMES = { jobs: "job", switch: "starting", restore: "rollback" } as const;

/** What runs, and apart from that, how the last attempt went. `working` is an attempt that this process is at. */
export function statusOf(view: View, spec: Spec, working?: Attempt): Status {
  const { node, journal } = view.stack;
  const { current } = journal;
  const health = healthOf(view);
  const running = current &&
    health && {
      sha: current.sha,
      generation: current.generation,
      release_id: current.release,
      health: health.health,
      code: health.code,
      detail: node.redactor.redact(health.detail),
      starts: health.starts?.hash,
      one_way: health.oneWay,
    };
  const recorded = attemptOf(view, spec);
  // Most retries end where they begin, and must not make a failure come and go.
  const isRetry =
    (working?.step === "queued" || working?.step === "preparing") && recorded?.code && isSame(working, recorded);
  return { running: running ?? null, attempt: (!isRetry && working) || recorded };
}

function isSame(a: Pick<Attempt, "sha" | "generation">, b: Pick<Attempt, "sha" | "generation">): boolean {
  return a.sha === b.sha && a.generation === b.generation;
}

/** The intent of work that has met no obstacle since it began. */
function underWay({ intent, attempt }: Journal): Journal["intent"] {
  const beganMs = intent?.kind === "deploy" ? intent.started_at : undefined;
  const isStalled = attempt && (beganMs === undefined ? attempt.sha === "" : attempt.at >= beganMs);
  return isStalled ? null : intent;
}

/** Whether a deploy that is still open has, or may have, put other containers in the place of the current release's. */
function mayBeReplaced({ intent, watch }: Journal, containers: Observed["containers"] = []): boolean {
  if (intent?.kind !== "deploy" || intent.step === "jobs") return false;
  const isOther = ({ id, state, oneOff }: Container): boolean => state === "running" && !oneOff && !(id in watch.runs);
  return intent.step === "restore" || containers.some(isOther);
}

export function healthOf({ stack, observed }: View): HealthNow | undefined {
  const { health, release, paused, containers } = observed;
  const { journal } = stack;
  if (!health || health.health === "unknown") return health;
  const instead = (word: HealthNow["health"], detail: string, failure?: Failure): HealthNow => ({
    ...health,
    health: word,
    code: failure?.code,
    detail,
    failure,
  });
  const move = tyingMove(journal);
  if (move?.halted) return instead("unknown", `Taken down for its move to node ${move.peer}.`);
  if (journal.losses.start.length > 0) {
    const failure = lossFailure(stack, journal.losses.start);
    return instead("unhealthy", failure.detail, failure);
  }
  if (journal.frozen && health.health === "unhealthy" && !health.loops)
    return instead("starting", "Its writers are frozen for a moment, while their data is copied.");
  if (paused && containers?.length === 0) return instead("stopped", health.detail);
  if (journal.by_hand && health.health !== "healthy" && !health.loops)
    return paused ? instead("stopped", "It is paused.") : instead("starting", "It is being started again, on request.");
  // The containers that tugd is replacing are not ill, and may already be the next release's.
  const intent = paused ? null : underWay(journal);
  if (intent?.kind === "down") return instead("unknown", "Being taken down.");
  if (intent && release) {
    const replaced = withDependencies(release, release.manifest.jobs);
    const isByJobs = health.ailing.length > 0 && health.ailing.every((service) => replaced.includes(service));
    const isForData = intent.data !== undefined || journal.restoring !== undefined;
    if (intent.step !== "jobs" || isByJobs || isForData)
      return instead("starting", "Its containers are being replaced.");
  }
  if (health.health === "healthy" && mayBeReplaced(journal, containers))
    return instead("unknown", "A deploy has stopped halfway, so its containers may be another release's.");
  const isUnproven = health.health === "healthy" && !appliedRelease(journal);
  return isUnproven ? instead("starting", "It has yet to pass a deploy's checks.") : health;
}

function attemptOf({ stack, damage }: View, spec: Spec): Attempt | null {
  const { attempt, held, down, current } = stack.journal;
  const revision = revisionOf(spec);
  const failed = (failure: Failure) =>
    ({ state: failure.temporary ? "waiting" : "failed", code: failure.code, detail: failure.detail }) as const;
  if (damage) return { sha: revision?.sha ?? null, generation: spec.generation, ...failed(damage) };
  const intent = underWay(stack.journal);
  if (intent?.kind === "down")
    return { sha: null, generation: intent.generation, state: "working", step: "down", detail: "" };
  if (intent && !intent.rotation)
    return {
      sha: intent.sha,
      generation: intent.generation,
      state: "working",
      step: STEP_NAMES[intent.step],
      detail: (intent.step === "jobs" && intent.job) || "",
    };
  if (attempt) {
    // tugd 0.1 did not note the generation.
    const generation = revision && keyOf(revision) === attempt.order ? revision.generation : attempt.generation;
    const { failure } = attempt;
    return {
      sha: attempt.sha || null,
      generation: generation ?? null,
      step: failure.step,
      ...failed(reviveFailure(failure)),
    };
  }
  if (held) {
    const detail = `${shortSha(held.sha)} waits for its ${isHeldForMove(spec, stack.journal) ? "move" : "rollout"}.`;
    return { sha: held.sha, generation: held.generation, state: "held", detail };
  }
  const done = appliedRelease(stack.journal) ?? (down && !current ? { sha: null, ...down } : null);
  return done && { sha: done.sha, generation: done.generation, state: "succeeded", detail: "" };
}

/** A stack's entry in a check-in. */
export function checkinStatus(view: View, spec: Spec, working?: Attempt): StackStatus {
  const { stack, observed } = view;
  const { name, journal } = stack;
  const { down, released, rotation, healthy, shared, intent } = journal;
  const { containers, paused, data, health } = observed;
  const status = statusOf(view, spec, working);
  const applied = appliedRelease(journal);
  const obstacle = journal.attempt && reviveFailure(journal.attempt.failure);
  const ended = endedServices(journal, applied?.sha ?? "");
  const runs = runStatuses(journal, observed).map(({ output, ...run }) => run);
  // During a deploy, the stops are Compose's.
  const stopped = paused || intent ? [] : [...(health?.stopped ?? [])];
  const joins = observed.release?.externals.flatMap(({ of }) => of ?? []) ?? [];
  return {
    name,
    ...status,
    applied_sha: applied?.sha ?? null,
    containers: containers ? reportContainers(stack, containers) : null,
    // What `tugd apply` started answers no generation; 0 keeps a server from judging it by its sha alone.
    generation: applied?.origin === "local" ? 0 : ((applied ?? down)?.generation ?? null),
    release_id: applied?.release ?? null,
    previous_sha: healthy.findLast(({ sha }) => sha !== applied?.sha)?.sha,
    paused,
    ...(stopped.length > 0 && { stopped }),
    ...(ended.length > 0 && { ended }),
    ...(shared.length > 0 && { shared }),
    ...(runs.length > 0 && { runs }),
    ...(joins.length > 0 && { joins }),
    ...(journal.move && { move: moveStatus(journal.move) }),
    released,
    ...(data && dataReport(data)),
    secrets_pending: rotation.pending,
    waiting: obstacle?.temporary ? `${obstacle.code}: ${obstacle.message}` : null,
    ...aboutRelease(stack),
  };
}

/** A stack's one line in a tick's output, after steps with these `results`. `spec` is the one that counts. */
export async function summarise(view: View, spec: Spec, results: readonly StackResult[]): Promise<StackResult> {
  const { stack, observed } = view;
  const { journal } = stack;
  const { containers = [] } = observed;
  if (journal.released || observed.paused) return describeResult(stack, handsOff(journal), { containers });
  const revision = revisionOf(spec);
  const { attempt } = journal;
  const isBlocked = revision && attempt?.order === keyOf(revision) && !isCarriedOut(revision, journal, observed);
  const tried =
    results.findLast(({ isAttempt }) => isAttempt) ??
    (isBlocked &&
      (await describeResult(stack, failedResult(reviveFailure(attempt.failure)), { containers, asked: revision })));
  const runs =
    results.findLast(({ isAttempt }) => !isAttempt) ??
    (await describeResult(stack, runningResult(view, spec), { containers }));
  if (!tried) return runs;
  // One line must do for both facts, so the graver one leads.
  if (tried.work || !tried.failure || !runs.failure || runs.failure.code === tried.failure.code) return tried;
  if (tried.result === "failed") return { ...tried, detail: `${tried.detail} ${runs.failure.message}` };
  return runs.result === "failed" ? runs : tried;
}

function handsOff({ released }: Journal): StepResult {
  return released
    ? { result: "released", detail: "Handed back; `tugd adopt` takes it over again." }
    : { result: "paused", detail: "Paused; `tugd resume` goes on." };
}

function runningResult(view: View, spec: Spec): StepResult {
  const health = healthOf(view);
  if (!health) return { result: spec.revision === "absent" ? "down" : "idle" };
  if (health.health === "healthy") return healthyResult(view.stack);
  if (tyingMove(view.stack.journal)) return { result: "waiting", detail: health.detail };
  if (health.failure) return failedResult(health.failure);
  if (health.health === "unhealthy") return failedResult(new Failure("UNHEALTHY", health.detail));
  return { result: "waiting", detail: `Starting: ${health.detail}` };
}
