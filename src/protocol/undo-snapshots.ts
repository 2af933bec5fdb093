// Which snapshots a rollback with data means. This file imports no code, so that the dashboard can use it in the browser.
import type { ListedSnapshot, SnapshotList } from "./snapshots.ts";

/**
 * Of each node, the one from before the stack's last release, or else the last that goes with the bundle `to`. `others`
 * are the nodes that get none, and `lacking` those of them that would need one.
 */
export function snapshotsToUndo<Listing extends SnapshotList & { readonly node_id: string | null }>(
  listings: readonly Listing[],
  to: string | undefined,
  areNamed: boolean,
): { chosen: (ListedSnapshot & { node_id: Listing["node_id"] })[]; others: Listing[]; lacking: Listing[] } {
  const meant = listings.flatMap(({ snapshots, to_undo, node_id }) => {
    const isMeant = ({ id, kind, sha }: ListedSnapshot): boolean =>
      to === undefined ? id === to_undo : kind === "deploy" && sha !== null && sha.startsWith(to);
    const found = snapshots.findLast(isMeant);
    return found ? { ...found, node_id } : [];
  });
  const [newest] = meant.toSorted((a, b) => a.age_ms - b.age_ms);
  // A node that the last release has not reached has a snapshot from before an earlier one.
  const chosen = meant.filter((one) => to !== undefined || areNamed || one.before_sha === newest?.before_sha);
  const others = listings.filter(({ node_id }) => !chosen.some((one) => one.node_id === node_id));
  const lacking = others.filter(({ running_sha }) => !newest || to || areNamed || running_sha !== newest.sha);
  return { chosen, others, lacking };
}
