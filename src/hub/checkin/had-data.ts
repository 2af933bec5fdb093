// A node knows of its data from its own state folder. When that is lost with the host or a disk, only the hub can say
// that the node had any, so it keeps that in the stack's status until the stack runs there again.
import type { DataPlace, StackStatus } from "../../protocol/checkin.ts";

/** With `forgotten`, the `data` is the hub's memory and not the node's word. */
export type StoredStatus = StackStatus & { readonly forgotten?: true };

/** What to store of a stack that the node is to run. `now` is absent if the node no longer lists it. */
export function rememberingData(before: StoredStatus | undefined, now?: StackStatus): StoredStatus | undefined {
  if (!before || (now && (now.applied_sha !== null || !before.forgotten))) return now;
  const data = (before.data ?? []).filter(({ shared }) => !shared).map((place) => ({ ...place, missing: true }));
  if (data.length === 0) return now;
  return { ...(now ?? { name: before.name, applied_sha: null, containers: [] }), data, forgotten: true };
}

export function hadData(stored: string | null): DataPlace[] | undefined {
  const status: StoredStatus | null = JSON.parse(stored ?? "null");
  return status?.forgotten && status.data;
}
