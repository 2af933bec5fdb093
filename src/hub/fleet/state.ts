import { someOf } from "../../core/text.ts";
import type { StackStatus } from "../../protocol/checkin.ts";
import type { NodeStackView, StackState } from "../../protocol/fleet.ts";
import { type StoredReport, verdictOf } from "../checkin/verdict.ts";
import type { AssignmentRow, NodeStackRow } from "../stacks/tables.ts";

type Judged = Pick<NodeStackView, "state" | "code" | "detail" | "since" | "secrets_pending">;
type Assigned = Pick<AssignmentRow, "generation" | "sha" | "assigned_at">;

/** How a stack stands on a node. Only what the node observed counts; an order alone makes it `pending`. */
export function judge(assignment: Assigned | undefined, observed: NodeStackRow | undefined): Judged {
  const status: StackStatus | undefined = observed?.status ? JSON.parse(observed.status) : undefined;
  const secrets_pending = status?.secrets_pending ?? [];
  const is = (state: StackState, detail = "", since: number | null = null): Judged => ({
    state,
    code: null,
    detail,
    since,
    secrets_pending,
  });

  const releasedAt = observed?.released_generation ?? null;
  if (releasedAt !== null && (assignment?.generation ?? 0) <= releasedAt)
    return is("released", "Handed back; `tugd adopt` on the node takes it again.");
  const said: StoredReport | undefined = assignment
    ? verdictOf(observed, assignment.generation)
    : JSON.parse(observed?.report ?? "null");
  const reportedAt = observed?.report_at ?? null;
  // Only containers that were seen outweigh the report: an engine that cannot be asked does not.
  // A check-in from before the `down` lists containers too, but under an earlier generation.
  const isSeenSince = status?.containers?.length && (!assignment || status.generation === assignment.generation);
  if (said?.result === "down" && !observed?.running_sha && !isSeenSince) return is("down", "", reportedAt);
  // Taken down as ordered, and since started by hand.
  if (said?.result === "down" && assignment) return judge(undefined, observed);
  if (status?.paused) return is("paused", "`tugd resume` on the node ends the pause.");
  // `tugd remove` sends no report, so only the check-in shows that nothing is left.
  if (!assignment && isEmpty(status) && (!observed?.running_sha || said?.result === "failed")) return is("down");
  if (said?.result === "failed") return { ...is("failed", said.detail, reportedAt), code: said.code ?? null };
  if (assignment && (!said || observed?.running_sha !== assignment.sha)) {
    return is(status?.waiting ? "waiting" : "pending", status?.waiting ?? "", assignment.assigned_at);
  }
  if (status?.containers === null) return is("unknown", "The node cannot reach its Docker engine.");
  if (status?.stopped?.length) return is("stopped", stoppedDetail(status.stopped));
  if (!assignment) return is("local", "Not assigned by the hub.", reportedAt);
  // The last check-in may be from before the deploy, and then tells of another bundle's run.
  const ended =
    status?.ended?.length && status.applied_sha === assignment.sha
      ? [`${someOf(status.ended)} ended, cause unknown.`]
      : [];
  return is("healthy", [...ended, ...(said?.notes ?? [])].join(" "), reportedAt);
}

function stoppedDetail(names: readonly string[]): string {
  return `Someone stopped ${someOf(names)}. The node starts it an hour later, or at \`tugd resume\`.`;
}

function isEmpty(status: StackStatus | undefined): boolean {
  return status?.applied_sha === null && status.containers?.length === 0;
}
