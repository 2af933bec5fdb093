// The old version's judgement of the new one. It does no I/O.
import { EXIT } from "../../core/failures/policy.ts";
import { someOf } from "../../core/text.ts";
import type { UnitState } from "../../platform/units.ts";
import type { Proof, Trial, UpgradeRecord, Verdict } from "./record.ts";

/** A tick that has done its round ends with one of these. */
const TICK_CODES: readonly (number | undefined)[] = [EXIT.done, EXIT.failed, EXIT.temporary];

/** Times count from the new version's start, by the judge's own clock. */
export interface Seen {
  readonly nowMs: number;
  /** The daemon's or the tick's. Absent until systemd has started it. */
  readonly unit: UnitState | undefined;
  /** The first process that the unit had. */
  readonly firstPid: number | undefined;
  readonly proof: Proof | undefined;
  /** When the proof last changed. */
  readonly provenMs: number;
  /** The files that it has written, and that the old version cannot read. */
  readonly unreadable: readonly string[];
  /** At some time in the trial, the old version could not reach the hub either. */
  readonly hubWasAway: boolean;
  /** The same for the engine. */
  readonly engineWasAway: boolean;
}

/** `undefined` while it is too early to say. */
export function verdictOn(trial: Trial, seen: Seen): Verdict | undefined {
  const { nowMs, unit, unreadable, hubWasAway, engineWasAway } = seen;
  const failed = (reason: string): Verdict => ({ kind: "failed", reason });
  if (unreadable.length > 0)
    return failed(`it wrote ${someOf(unreadable)} so that ${trial.from.version} cannot read it`);
  const proof = seen.proof?.pid === unit?.pid ? seen.proof : undefined;
  const crash = crashOf(trial, seen, proof);
  if (crash) return failed(crash);

  const isLate = nowMs >= trial.steady_ms + trial.deadline_ms;
  // At the deadline a tick may have only just begun, so the one before it speaks.
  const looksBack = isLate && trial.mode === "timer" && seen.proof !== undefined;
  const last = looksBack ? seen.proof : proof;
  const lack = (looksBack ? undefined : lackInUnit(trial, unit)) ?? lackInProof(trial, last, seen.provenMs);
  const ill = Object.keys(trial.stacks).find((name) => trial.stacks[name]?.healthy && !last?.stacks?.[name]?.healthy);
  if (!lack && !ill && last?.checked_in) return { kind: "passed", reason: "" };
  if (!isLate) return undefined;
  const within = `within ${trial.deadline_ms / 1000} s`;
  if (lack) return failed(`${lack} ${within}`);
  if (ill && engineWasAway) return { kind: "void", reason: "the Docker engine was away for both versions" };
  if (ill) return failed(`it did not find ${ill} healthy ${within}`);
  if (hubWasAway) return { kind: "void", reason: "the hub was away for both versions" };
  return failed(`no check-in was accepted ${within}${last?.trouble ? ` (${last.trouble})` : ""}`);
}

function crashOf({ mode }: Trial, { unit, firstPid }: Seen, proof: Proof | undefined): string | undefined {
  if (mode === "daemon" && unit && unit.pid !== firstPid) return "it was restarted";
  if (unit?.phase !== "ended") return undefined;
  const { exitCode } = unit;
  // With no proof and no error, another tick had the lock.
  if (mode === "timer" && (proof ? TICK_CODES.includes(exitCode) : exitCode === EXIT.done)) return undefined;
  return exitCode === undefined ? "a signal ended it" : `it ended with exit code ${exitCode}`;
}

function lackInUnit({ mode }: Trial, unit: UnitState | undefined): string | undefined {
  if (mode === "daemon") return unit?.phase === "ready" ? undefined : "it did not get ready";
  return unit?.phase === "ended" ? undefined : "it finished no tick";
}

/** What it has yet to show, besides healthy stacks and a check-in. */
function lackInProof(trial: Trial, proof: Proof | undefined, provenMs: number): string | undefined {
  if (!proof?.stacks) return "it made no pass over the stacks";
  for (const [name, before] of Object.entries(trial.stacks)) {
    const now = proof.stacks[name];
    if (now?.fault && now.fault !== before.fault) return `it did not get past ${now.fault} on ${name}`;
  }
  return provenMs < trial.steady_ms ? "it fell silent, and did not go on" : undefined;
}

/** For a judge that finds a trial as it starts. `undefined` if that is yet to begin. */
export function verdictAtStart({ verdict, boot_id, begun }: Trial, bootId: string): Verdict | undefined {
  if (verdict) return verdict;
  if (boot_id !== bootId) return { kind: "failed", reason: "the host rebooted before the verdict" };
  return begun ? { kind: "failed", reason: "its judge was stopped before the verdict" } : undefined;
}

/** What the hub is told. */
export function outcomeOf({ id, from, to }: Trial, { kind, reason }: Verdict): NonNullable<UpgradeRecord["outcome"]> {
  if (kind === "passed") return { id, state: "succeeded", detail: `Upgraded from ${from.version} to ${to.version}.` };
  const runs = `${from.version} runs again`;
  if (kind === "void")
    return { id, state: "waiting", detail: `No verdict on ${to.version}: ${reason}. ${runs}, until the next trial.` };
  return { id, state: "failed", code: "UPGRADE_FAILED", detail: `${to.version} failed its trial: ${reason}. ${runs}.` };
}
