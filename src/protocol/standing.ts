// What is said of a stack on a node beyond its `state`. The commands and the dashboard both take it from here, so they
// cannot disagree. This file imports no schema, so that it can run in the browser.
import { shortSha } from "../core/text.ts";
import type { ContainerReport } from "./checkin.ts";
import type { NodeDetail, NodeStackView } from "./fleet.ts";
import { isOverdue, runTitle } from "./run-text.ts";

export type NodeReport = NodeDetail["reports"][number];
export type Silence = "offline" | "unmanaged";

/** Why the hub no longer hears of it. A node that has yet to enrol is not silent, but new. */
export function silenceOf({ online, revoked, seen_at }: NodeStackView): Silence | undefined {
  if (revoked) return "unmanaged";
  return online || seen_at === null ? undefined : "offline";
}

/** Its backup, proof and schedules that have failed or are overdue. */
export function runNotes(now: number, { runs = [], revoked }: NodeStackView): string[] {
  if (revoked) return [];
  return runs.flatMap((run) => {
    if (run.last?.ok === false) return `${runTitle(run)} failed. ${run.last.detail}`.trim();
    return isOverdue(run, now) ? `${runTitle(run)} is overdue.` : [];
  });
}

/** What runs is unhealthy, or is being started again for that and has yet to recover. */
export function isIll({ state, code, running }: NodeStackView): boolean {
  return running?.health === "unhealthy" || (state === "waiting" && code === "UNHEALTHY");
}

/** Whether someone should look. A wait that the hub itself has ordered, as for a window, is no trouble. */
export function isTrouble(now: number, view: NodeStackView): boolean {
  const { state, code, attempt } = view;
  if (silenceOf(view)) return state !== "down";
  if (state === "paused" || state === "released" || state === "down") return false;
  const isHeldUp = state === "waiting" && code === null && attempt?.state === "waiting";
  return isIll(view) || ["failed", "unknown", "stopped"].includes(state) || isHeldUp || runNotes(now, view).length > 0;
}

/** A reason, led by its code. */
export function reason({
  code,
  detail,
}: {
  readonly code?: string | null | undefined;
  readonly detail: string;
}): string {
  return code && !detail.startsWith(code) ? `${code}: ${detail}` : detail;
}

/** What it waits for, and what is wrong with it. */
export function notesOf(now: number, view: NodeStackView): string[] {
  const { state, running, desired_sha, secrets_pending } = view;
  const notes = [
    view.seen_at === null && "Has not checked in yet.",
    reason(view),
    running?.health === "unhealthy" && !view.detail.includes(running.detail) && reason(running),
    view.action === "down" && state !== "down" && "Should be down.",
    desired_sha && desired_sha !== view.running_sha && state !== "released" && `Should run ${shortSha(desired_sha)}.`,
    secrets_pending.length > 0 && `Secrets pending \`tugd refresh\`: ${secrets_pending.join(", ")}.`,
    ...runNotes(now, view),
  ];
  // A node may end its reason without a full stop.
  return notes.flatMap((note) => (note ? note.replace(/(?<=[\w`)])$/, ".") : []));
}

/** A silent node's containers keep their names, and nothing of their state. */
export function containersOf({ node, stacks }: NodeDetail): (ContainerReport & { stack: string })[] {
  const unknown = node.state === "online" ? {} : { state: "unknown", health: null, exit_code: null };
  return stacks.flatMap(({ stack, containers }) => (containers ?? []).map((one) => ({ ...one, ...unknown, stack })));
}

/** The report whose log explains a stack's failure. */
export function failedReport(
  { stack, state, attempt }: NodeStackView,
  reports: readonly NodeReport[],
): NodeReport | undefined {
  const own = reports.filter((report) => report.stack === stack);
  // A rollback's report follows the failure at once, and must not hide why it was needed.
  const recent = state === "failed" || attempt?.state === "failed" ? own : own.slice(0, 2);
  return recent.find(({ result }) => result === "failed");
}

export interface Failures {
  /** The last attempt, if it failed or has just been taken back. */
  readonly failed: NonNullable<NodeStackView["attempt"]> | NodeReport | undefined;
  /** The report that has its log. */
  readonly report: NodeReport | undefined;
  /** The report on the release that runs, if that is unhealthy. */
  readonly illness: NodeReport | undefined;
}

export function failuresOf(view: NodeStackView, reports: readonly NodeReport[]): Failures {
  const { stack, running, attempt } = view;
  const latest = isIll(view) ? reports.find((one) => one.stack === stack && one.sha === running?.sha) : undefined;
  // Until the node has reported the illness, its latest report is of a time when all was well.
  const illness = latest?.result === "failed" || latest?.log_only ? latest : undefined;
  const ofWork = reports.filter(({ log_only }) => !log_only);
  const report = failedReport(view, ofWork);
  const failed = attempt?.state === "failed" ? attempt : illness?.log_only ? undefined : report;
  // An attempt may fail without a report, and the last one is then about another release.
  return { failed, report: failed && report?.sha === failed.sha ? report : undefined, illness };
}
