import { hashJson } from "../../core/canonical-json.ts";
import { backoffMs } from "../../core/duration.ts";
import type { Failure } from "../../core/failure.ts";
import { failures } from "../../core/failures/table.ts";
import { failedResult, reviveFailure, type StepResult } from "./result.ts";
import type { Order, Target } from "./spec.ts";
import { appliedRelease, type Journal, remainingMs, type StoredFailure } from "./state/journal.ts";
import type { Release } from "./state/release-record.ts";

const RETRY = { firstMs: 2000, capMs: 300_000 };

export type Step =
  | { readonly kind: "deploy"; readonly target: Target }
  | Extract<Order, { kind: "down" }>
  /** `blocked` is the answer to an order that failed before and is not due again. */
  | { readonly kind: "keep"; readonly blocked?: StepResult };

/** Two targets with one key are the same order: what failed for one would fail for the other. */
export function orderKey({ sha, origin, generation, allowRollback, vars }: Omit<Target, "fetch">): string {
  return hashJson({ sha, origin, generation, allowRollback, vars }).slice(0, 32);
}

/** Only the variables that the manifest names reach a stack. */
export function declaredVars(declared: readonly string[], vars: Target["vars"]): Record<string, string> {
  return Object.fromEntries(Object.entries(vars).filter(([name]) => declared.includes(name)));
}

/** `release` is the current one, if it can be read. */
export function nextStep(journal: Journal, release: Release | undefined, order: Order, now: number): Step {
  if (order.kind !== "apply") return order.kind === "down" ? order : { kind: "keep" };
  const { target } = order;
  // A person's `apply` has ended any that was waiting, and so is held back by nothing.
  if (target.origin === "local" && !journal.waiting_apply) return { kind: "deploy", target };
  if (carriedOut(journal, release, target)) return { kind: "keep" };

  const { attempt } = journal;
  if (attempt?.order !== orderKey(target)) return { kind: "deploy", target };
  // Asking again costs one look at the engine, so it never has to wait longer than the container is stopped.
  if (attempt.failure.code === "CONTAINER_STOPPED") return { kind: "deploy", target };
  const dueInMs = failures[attempt.failure.code].retry === "republish" ? undefined : remainingMs(attempt, now);
  if (dueInMs === 0) return { kind: "deploy", target };
  return { kind: "keep", blocked: { ...failedResult(reviveFailure(attempt.failure), target), dueInMs } };
}

function carriedOut(journal: Journal, release: Release | undefined, target: Target): boolean {
  const applied = appliedRelease(journal);
  if (applied?.sha !== target.sha || applied.origin !== "hub" || applied.generation !== target.generation) return false;
  if (target.generation !== null) return true;
  // A server that counts no generations shows a change only in the values themselves.
  return release !== undefined && hashJson(release.vars) === hashJson(declaredVars(release.manifest.vars, target.vars));
}

export interface Setback {
  readonly order: string;
  readonly sha: string;
  readonly failure: StoredFailure;
  readonly retryAfterMs?: Failure["retryAfterMs"];
}

/** The first retry is free, so that what an operator has just mended works at the next tick. */
export function nextAttempt(
  journal: Journal,
  setback: Setback,
  now: number,
  random: () => number,
): NonNullable<Journal["attempt"]> {
  const { retryAfterMs = 0, ...facts } = setback;
  const before = journal.attempt?.order === setback.order ? journal.attempt : undefined;
  const tries = (before?.tries ?? 0) + 1;
  const same_code = (before?.failure.code === setback.failure.code ? before.same_code : 0) + 1;
  const wait_ms = Math.max(retryAfterMs, tries === 1 ? 0 : backoffMs(tries - 1, RETRY, random));
  return { ...facts, tries, same_code, at: now, wait_ms };
}
