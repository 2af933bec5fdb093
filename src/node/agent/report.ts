import type { Redactor } from "../../core/redactor.ts";
import { tail } from "../../core/text.ts";
import type { Report } from "../../protocol/checkin.ts";
import type { StackResult } from "../stack/spec.ts";

const MAX_DETAIL_BYTES = 8 * 1024;
/** The stack's 16 KiB of log, and the containers' lines after it. */
const MAX_LOG_BYTES = 64 * 1024;

/** `undefined` for an outcome that is no verdict: a wait, a pause, or nothing applied. The check-in carries those. */
export function reportOf(outcome: StackResult, redactor: Redactor): Report | undefined {
  const { result, work } = outcome;
  if (result !== "applied" && result !== "failed" && result !== "down") return undefined;
  return {
    stack: outcome.stack,
    sha: outcome.sha,
    result,
    code: outcome.failure?.code ?? null,
    detail: redactor.redact(outcome.detail).slice(0, MAX_DETAIL_BYTES),
    containers: outcome.containers,
    log_tail: tail(redactor.redact(outcome.logTail), MAX_LOG_BYTES),
    generation: outcome.generation,
    running_sha: outcome.runningSha,
    release_id: outcome.releaseId,
    loss: outcome.loss,
    ...(outcome.previousReleaseId && { previous_release_id: outcome.previousReleaseId }),
    ...(outcome.notes && { notes: [...outcome.notes] }),
    ...(outcome.keptImages && { kept_images: outcome.keptImages }),
    ...(work && { work: work.kind, duration_ms: Math.round(work.durationMs) }),
  };
}
