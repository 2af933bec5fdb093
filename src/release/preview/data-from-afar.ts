// What a node's data guard will say, as far as its last check-in tells.
import { Failure } from "../../core/failure.ts";
import type { DataPlace } from "../../protocol/tenancy.ts";
import type { DataMount } from "../../state/journal.ts";
import { conflictFailure, isReplaced } from "../data/edits.ts";
import { displacements, isWaived, layoutOf } from "../guards/left-data.ts";
import type { Draft } from "../stage/draft.ts";

export interface NodeData {
  readonly data?: readonly DataPlace[] | undefined;
  readonly edited?: readonly string[] | undefined;
  /** The publish goes back to a bundle that ran there before. */
  readonly undoing?: boolean | undefined;
}

const ACCEPT = "once the node has refused it, `tugd accept-loss` goes on without the data.";

export function foreseeData(old: Draft | undefined, next: Draft, { data = [], edited = [], undoing }: NodeData): void {
  const listed = old ? layoutOf(old.model, []).mounts : [];
  const isAt = (place: DataPlace) => (mount: DataPlace) =>
    mount.service === place.service && mount.target === place.target;
  // What the Compose file does not list comes from an image, which is taken to keep its volumes.
  const before = data.map(
    (place): DataMount => listed.find(isAt(place)) ?? { ...place, kind: "anonymous", source: "" },
  );
  const layout = layoutOf(
    next.model,
    before.filter((mount) => !listed.includes(mount)),
  );
  const moves = old ? displacements(before, layout, undoing === true) : [];
  const missing = data.find((place) => place.missing && layout.mounts.some(isAt(place)) && !moves.some(isAt(place)));
  if (missing) {
    throw new Failure("DATA_MISSING", `The data that ${missing.service} had at ${missing.target} is missing.`, {
      remedy: `Put it back; or, ${ACCEPT}`,
    });
  }
  const { data_moved, replace } = next.bundle.manifest;
  const moved = moves.find((each) => !isWaived(data_moved, each));
  if (moved) {
    const { service, target, to } = moved;
    const what = to ? "another volume or folder there" : "nothing there";
    throw new Failure("DATA_MOVED", `${service} has data at ${target}, and this release mounts ${what}.`, {
      remedy: `${to ? "It passes if you have copied the data over. Otherwise keep" : "Keep"} the mount, or add \`data_moved: ["${service}:${target}"]\` to tugd.yaml; or, ${ACCEPT}`,
    });
  }
  if (!old || undoing) return;
  const hashes = new Map(old.seeds.files.map(({ path, hash }) => [path, hash]));
  const conflicts = next.seeds.files
    .filter(({ path, hash }) => edited.includes(path) && hash !== hashes.get(path) && !isReplaced(replace, path))
    .map(({ path }) => path);
  if (conflicts.length > 0) throw conflictFailure(conflicts);
}
