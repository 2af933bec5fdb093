// Schedules, backups and proofs, as `tugd status` words them.
import { z } from "zod";
import { formatAge } from "../../core/duration.ts";
import { printable } from "../../core/text.ts";
import { isOverdue, runStatusSchema } from "../../protocol/runs.ts";
import { table } from "../command.ts";

const SHOWN_LINES = 10;

export const shownRunsSchema = z.array(runStatusSchema.extend({ output: z.string().optional() }).loose()).default([]);
type ShownRun = z.infer<typeof shownRunsSchema>[number];

function resultOf(run: ShownRun, now: number): string {
  const { last, running_since } = run;
  if (running_since !== undefined) return `running for ${formatAge(now - running_since)}`;
  if (isOverdue(run, now)) return "overdue";
  if (!last) return "-";
  return last.exit_code === null ? (last.ok ? "ok" : "failed") : `exit ${last.exit_code}`;
}

/** After a restore, the backup that it came from is the last. */
function lastOf({ last, good_at }: ShownRun, now: number): string {
  const at = last?.started_at ?? good_at;
  return at === undefined ? "never" : `${formatAge(now - at)} ago`;
}

function nextOf({ next_at, one }: ShownRun, now: number): string {
  if (next_at === null) return one ? "not on this node" : "-";
  return next_at > now ? `in ${formatAge(next_at - now)}` : "due";
}

/** A schedule may be called what tugd calls its own runs. */
function nameOf({ kind, name }: ShownRun): string {
  return kind !== name && (name === "backup" || name === "proof") ? `${name} (schedule)` : name;
}

/** A table, and then the end of each one's last output. `place` names the stack, and its node if there are several. */
export function describeRuns(stacks: readonly { place: string; runs: readonly ShownRun[] }[], now: number): string {
  const all = stacks.flatMap(({ place, runs }) => runs.map((run) => ({ title: `${place}/${nameOf(run)}`, run })));
  if (all.length === 0) return "";
  const rows = all.map(({ title, run }) => [
    title,
    lastOf(run, now),
    resultOf(run, now),
    nextOf(run, now),
    run.last?.detail ?? "",
  ]);
  const outputs = all.flatMap(({ title, run: { output } }) => {
    const lines = output?.trim() ? printable(output).trimEnd().split("\n").slice(-SHOWN_LINES) : [];
    return lines.length > 0 ? [[`${title} wrote:`, ...lines].join("\n  ")] : [];
  });
  return ["", table(["SCHEDULED", "LAST", "RESULT", "NEXT", "DETAIL"], rows), ...outputs].join("\n\n");
}
