// What a node's data guard will say, as far as its last check-in tells.
import { Failure } from "../../../core/failure.ts";
import type { DataPlace } from "../../../protocol/checkin.ts";
import { conflictFailure, isReplaced } from "../data/edits.ts";
import { displacements, isWaived, layoutOf } from "../data/guards/left-data.ts";
import type { Draft } from "../prepare/stage/draft.ts";
import type { DataMount } from "../state/journal.ts";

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
  const missing = data.filter((place) => place.missing && layout.mounts.some(isAt(place)) && !moves.some(isAt(place)));
  if (missing.length > 0) {
    const places = missing.map(({ service, target }) => `${service} had at ${target}`);
    throw new Failure("DATA_MISSING", `The data that ${places.join(", and that ")} is missing.`, {
      remedy: `Put it back; or, ${ACCEPT}`,
    });
  }
  const { data_moved, replace } = next.bundle.manifest;
  const moved = moves.filter((each) => !isWaived(data_moved, each));
  if (moved.length > 0) {
    const facts = moved.map(
      ({ service, target, to }) =>
        `${service} has data at ${target}, and this release mounts ${to ? "another volume or folder" : "nothing"} there.`,
    );
    const waivers = moved.map(({ service, target }) => `"${service}:${target}"`).join(", ");
    throw new Failure("DATA_MOVED", facts.join(" "), {
      remedy: `${moved.every(({ to }) => to) ? "It passes if you have copied the data over. Otherwise keep" : "Keep"} the mount, or add \`data_moved: [${waivers}]\` to tugd.yaml; or, ${ACCEPT}`,
    });
  }
  if (!old || undoing) return;
  const hashes = new Map(old.seeds.files.map(({ path, hash }) => [path, hash]));
  const conflicts = next.seeds.files
    .filter(({ path, hash }) => edited.includes(path) && hash !== hashes.get(path) && !isReplaced(replace, path))
    .map(({ path }) => path);
  if (conflicts.length > 0) throw conflictFailure(conflicts);
}
