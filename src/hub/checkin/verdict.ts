import type { Report } from "../../protocol/checkin.ts";
import type { AssignmentRow, NodeStackRow } from "../stacks/tables.ts";

export type StoredReport = Omit<Report, "log_tail">;

/** The node's latest answer to the assignment of `generation`. */
export function verdictOf(
  observed: Pick<NodeStackRow, "verdict" | "verdict_generation"> | undefined,
  generation: number,
): StoredReport | undefined {
  return observed?.verdict && observed.verdict_generation === generation ? JSON.parse(observed.verdict) : undefined;
}

/** Whether a report tells how this very assignment went, and not how an earlier release is doing. */
export function answers(report: StoredReport, assignment: Pick<AssignmentRow, "generation" | "sha">): boolean {
  const knowsGenerations = report.generation !== undefined;
  if (knowsGenerations && report.generation !== assignment.generation) return false;
  if (assignment.sha === null) return report.result === "down" || (report.result === "failed" && knowsGenerations);
  return report.result !== "down" && report.sha === assignment.sha;
}
