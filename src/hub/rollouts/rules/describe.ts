import { shortSha } from "../../../core/text.ts";
import type { Entry } from "../../../protocol/rollouts/log.ts";

const CAUSES = { commit: "", leader: ", for a new leader", recovery: ", to recover from a fault" };
export const FAULTS = { reboot: "has rebooted", release_lost: "has lost its held release" };

export function describeEntry(entry: Entry): string {
  switch (entry.kind) {
    case "commit": {
      const { sha, plan_revision, roster } = entry.topology;
      return `Committed ${shortSha(sha)} at plan revision ${plan_revision}, with a roster of ${roster.length}.`;
    }
    case "round":
      return `Round ${entry.round} opened in term ${entry.term}${CAUSES[entry.cause]}.`;
    case "receipt":
      return `${entry.receipt.node} certified runtime ${entry.receipt.runtime_id} in round ${entry.receipt.round}.`;
    case "clearance":
      return `Cleared in term ${entry.term}, for a complete roster of ${entry.receipts.length}.`;
    case "fault":
      return `${entry.node} ${FAULTS[entry.cause]}.`;
    case "end":
      return `${entry.completed ? "Completed" : "Stopped"}: ${entry.reason}`;
  }
}
