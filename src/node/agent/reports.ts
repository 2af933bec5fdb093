// A report records one attempt or repair. How a stack stands is in the check-in.
import type { Redactor } from "../../core/redactor.ts";
import { tail } from "../../core/text.ts";
import type { Report } from "../../protocol/checkin.ts";
import type { StackResult } from "../stack/result.ts";
import type { Agent } from "./agent.ts";
import type { AgentState, Totals } from "./memory.ts";

const MAX_DETAIL_BYTES = 8 * 1024;
/** The stack's 16 KiB of log, and the containers' lines after it. */
const MAX_LOG_BYTES = 64 * 1024;
const MAX_CAUSE_BYTES = 16 * 1024;
/** Beyond this many stacks, the totals of those that were worked on longest ago are forgotten. */
const MAX_STACKS = 1000;
const ZERO = { applied: 0, failed: 0, rollbacks: 0, heals: 0, deploy_ms: 0, last_deploy_ms: 0, last_order: "" };

/** `undefined` for a wait, a pause, or nothing applied. */
export function reportOf(told: StackResult, redactor: Redactor): Report | undefined {
  const { result, work, containerLogs } = told;
  if (result !== "applied" && result !== "failed" && result !== "down") return undefined;
  return {
    stack: told.stack,
    sha: told.sha,
    result,
    code: told.failure?.code ?? null,
    detail: redactor.redact(told.detail).slice(0, MAX_DETAIL_BYTES),
    containers: told.containers,
    log_tail: tail(redactor.redact(told.logTail), MAX_LOG_BYTES),
    generation: told.generation,
    running_sha: told.runningSha,
    release_id: told.releaseId,
    ...told.about,
    ...(containerLogs && { cause: tail(redactor.redact(containerLogs), MAX_CAUSE_BYTES) }),
    ...(work && { work: work.kind, duration_ms: Math.round(work.durationMs) }),
  };
}

/** Puts a report in the outbox, if it concerns the hub. `mentioned` says that the hub has spoken of the stack. */
export function keepReport({ node, hub, outbox }: Agent, told: StackResult, mentioned = false): void {
  // A server that knows one stack per node would take any report as that stack's.
  const concernsHub = hub && (mentioned || (node.config.compose_project ?? told.stack) === told.stack);
  const report = concernsHub && reportOf(told, node.redactor);
  if (report) outbox.keep(isLeftIll(told) ? { ...report, log_only: true } : report);
}

/** The release that runs is unhealthy, and no repair was tried. A check-in says so, but has no room for the cause. */
function isLeftIll({ result, isAttempt, work, containerLogs }: StackResult): boolean {
  return result === "failed" && !isAttempt && !work && Boolean(containerLogs);
}

/** The stack is healthy, so its next illness is news again. */
export function forgetIllness(state: Pick<AgentState, "totals">, name: string): void {
  const totals = state.totals.find(({ stack }) => stack === name);
  if (totals) totals.ill = undefined;
}

/**
 * Counts a result, and tells whether it is an event: a piece of work, the first refusal of a spec, or a new illness.
 * The counts are in the node's state, because under the timer no process lives long enough to keep them.
 */
export function countEvent(state: Pick<AgentState, "totals">, told: StackResult): boolean {
  const { stack, work, result, isAttempt } = told;
  const totals: Totals = state.totals.find((entry) => entry.stack === stack) ?? { stack, ...ZERO };
  const answered = `${told.sha} ${told.generation}`;
  const refused = result === "failed" && isAttempt && answered !== totals.last_order;
  const fellIll = isLeftIll(told) && totals.ill !== told.releaseId;
  if (!work && !refused && !fellIll) return false;
  if (work?.kind === "down" || (result !== "applied" && result !== "failed")) return true;

  state.totals = [...state.totals.filter((entry) => entry !== totals), totals].slice(-MAX_STACKS);
  if (result === "failed" && told.sha === told.runningSha) totals.ill = told.releaseId ?? undefined;
  if (fellIll) return true;
  if (isAttempt) totals.last_order = answered;
  if (work?.kind === "heal") totals.heals++;
  else if (told.sha !== null) {
    totals[result]++;
    if (work?.kind === "rollback") totals.rollbacks++;
    totals.deploy_ms += work?.durationMs ?? 0;
    totals.last_deploy_ms = work?.durationMs ?? totals.last_deploy_ms;
  }
  return true;
}
