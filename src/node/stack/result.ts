import { Failure, type FailureOptions, toFailure } from "../../core/failure.ts";
import type { FailureCode } from "../../core/failures/table.ts";
import type { Container } from "../../platform/engine/engine.ts";
import type { ContainerReport } from "../../protocol/checkin.ts";
import { pendingLoss } from "./data/losses.ts";
import { stackContainers } from "./health/unlabelled.ts";
import { releaseBeforeNewImages } from "./prepare/images/runs.ts";
import type { StackResult } from "./spec.ts";
import type { Stack } from "./stack.ts";
import type { StoredFailure } from "./state/journal.ts";
import { readStackLog } from "./state/stack-log.ts";

export const LOG_TAIL_BYTES = 16 * 1024;

/** How a stack's turn ended. `conclude` adds what can be observed, and makes it an `StackResult`. */
export interface StepResult {
  readonly result: StackResult["result"];
  /** The order that it answers, when that is not the one behind the current release. */
  readonly about?: { readonly sha: string | null; readonly generation: number | null } | undefined;
  readonly failure?: Failure | undefined;
  readonly detail?: string | undefined;
  readonly work?: NonNullable<StackResult["work"]>["kind"] | undefined;
  readonly dueInMs?: number | undefined;
}

/** A failure with the last words of the containers that caused it. */
export class ContainerFailure extends Failure {
  readonly logs: string;

  constructor(code: FailureCode, fact: string, options: FailureOptions & { logs: string }) {
    super(code, fact, options);
    this.logs = options.logs;
  }
}

export function failedResult(error: unknown, about?: StepResult["about"]): StepResult {
  const failure = toFailure(error);
  return { result: failure.temporary ? "waiting" : "failed", failure, about };
}

export function storeFailure({ node }: Stack, failure: Failure): StoredFailure {
  return {
    code: failure.code,
    fact: node.redactor.redact(failure.message),
    remedy: failure.remedy && node.redactor.redact(failure.remedy),
    unreachable: failure.unreachable || undefined,
    container_logs: failure instanceof ContainerFailure ? failure.logs : "",
  };
}

export function reviveFailure({ code, fact, remedy, unreachable, container_logs }: StoredFailure): ContainerFailure {
  return new ContainerFailure(code, fact, { remedy, unreachable, logs: container_logs });
}

export function reportContainers({ node }: Pick<Stack, "node">, containers: readonly Container[]): ContainerReport[] {
  return containers
    .filter(({ oneOff }) => !oneOff)
    .map(({ name, service, image, state, health, exitCode }) => ({
      name,
      service,
      image: node.redactor.redact(image),
      state,
      health,
      exit_code: exitCode,
    }));
}

/** What the publish behind the running release found. Its notes end with the next change. */
function aboutImages({ journal }: Stack, { result }: StepResult): Pick<StackResult, "notes" | "keptImages"> {
  const { tags_seen: seen, current } = journal;
  if (!seen || seen.sha !== current?.sha) return {};
  const hasNotes = result === "applied" && seen.generation === current.generation && seen.notes.length > 0;
  return {
    ...(hasNotes && { notes: seen.notes }),
    ...(Object.keys(seen.kept).length > 0 && { keptImages: seen.kept }),
  };
}

export interface Observation {
  readonly beganMs: number;
  /** Asked of the engine when absent. */
  readonly containers?: readonly Container[] | undefined;
}

/** The one place where an outcome is made, so that each is redacted and tells what runs. */
export async function conclude(stack: Stack, turn: StepResult, observed: Observation): Promise<StackResult> {
  const { node, name, journal } = stack;
  const { current, down } = journal;
  const containers = observed.containers ?? (await stackContainers(stack).catch(() => []));
  const stored = turn.failure && storeFailure(stack, turn.failure);
  const failure =
    stored &&
    new Failure(stored.code, stored.fact, {
      remedy: stored.remedy,
      retryAfterMs: turn.failure?.retryAfterMs,
      unreachable: stored.unreachable,
      cause: turn.failure?.cause,
    });
  let logTail = "";
  if (turn.work || failure) {
    await stack.log.flush();
    logTail = (await readStackLog(node.disk, stack.paths, LOG_TAIL_BYTES)) + (stored?.container_logs ?? "");
  }
  return {
    stack: name,
    result: turn.result,
    sha: turn.about ? turn.about.sha : (current?.sha ?? null),
    generation: turn.about ? turn.about.generation : ((current ?? down)?.generation ?? null),
    runningSha: current?.sha ?? null,
    releaseId: current?.release ?? null,
    failure,
    detail: [failure, node.redactor.redact(turn.detail ?? "")].filter(Boolean).join(" "),
    ...aboutImages(stack, turn),
    previousReleaseId: releaseBeforeNewImages(journal),
    loss: pendingLoss(stack),
    containers: reportContainers(stack, containers),
    logTail,
    containerLogs: stored?.container_logs,
    work: turn.work && { kind: turn.work, durationMs: node.clock.elapsed() - observed.beganMs },
    gated: journal.held !== null || journal.attempt?.gated,
    dueInMs: turn.dueInMs,
  };
}
