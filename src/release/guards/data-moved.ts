import { join, relative } from "node:path";
import { isWithin } from "../../bundle/paths.ts";
import type { Container } from "../../clients/engine.ts";
import { Failure } from "../../core/failure.ts";
import type { DataMount } from "../../state/journal.ts";
import { knownMounts, samePlace } from "../data/mounts.ts";
import { holdsWrittenData } from "../data/seeded.ts";
import { stackContainers } from "../foreign.ts";
import { membersOf } from "../health/examine.ts";
import { replicasOf } from "../render/compose-model.ts";
import type { Stack } from "../stack.ts";
import type { Draft } from "../stage/draft.ts";
import type { ServiceImages } from "../stage/services.ts";

/** A database that starts on an empty folder looks healthy, so no health check would catch this. */
export async function refuseMovedData(stack: Stack, draft: Draft, images: ServiceImages): Promise<void> {
  const after = withImageVolumes(draft.mounts, images);
  if (after.length === 0) return;
  const containers = await stackContainers(stack);
  const before = knownMounts(containers, stack.journal.mounts);
  const acknowledged = draft.bundle.manifest.data_moved;

  for (const mount of after) {
    const place = `${mount.service}:${mount.target}`;
    if (acknowledged.includes(mount.service) || acknowledged.includes(place)) continue;
    const unchanged = before.some(
      (old) =>
        samePlace(old, mount) && old.kind === mount.kind && (old.kind === "anonymous" || old.source === mount.source),
    );
    const dropped = unchanged && (await isDroppedByCompose(stack, draft, images, mount));
    if ((unchanged && !dropped) || (mount.kind !== "anonymous" && (await holdsData(stack, mount, false)))) continue;
    const left =
      (await leftInMount(stack, mount, before, after, images)) ?? (await leftInContainer(stack, mount, containers));
    if (!left) continue;
    const keep = dropped
      ? `List ${mount.target} under the \`volumes\` of ${mount.service}, so that Compose keeps it`
      : "Keep the old mount, or copy the data over";
    throw new Failure(
      "DATA_MOVED",
      `${mount.service} has data at ${mount.target}, in ${left}; this release would put ${describe(mount)} there, which has none.`,
      {
        remedy: `${keep}, or add \`data_moved: ["${place}"]\` to tugd.yaml to go on without it.`,
      },
    );
  }
}

/** Compose hands an image's volume on to the next container only if the image spells its path as the engine does. */
async function isDroppedByCompose(
  { node, journal }: Stack,
  draft: Draft,
  images: ServiceImages,
  mount: DataMount,
): Promise<boolean> {
  const image = images[mount.service];
  if (!image || draft.mounts.some((listed) => samePlace(listed, mount))) return false;
  const single = replicasOf(draft.model.services[mount.service] ?? {}) === 1;
  if (single && journal.reattached.some((byName) => samePlace(byName, mount))) return false;
  return (await node.engine.image(image.id || image.reference))?.respeltVolumes?.includes(mount.target) ?? false;
}

function withImageVolumes(mounts: readonly DataMount[], images: ServiceImages): DataMount[] {
  const fromImages = Object.entries(images).flatMap(([service, { volumes }]) =>
    volumes.map((target): DataMount => ({ service, target, kind: "anonymous", source: "" })),
  );
  return [...mounts, ...fromImages.filter((volume) => !mounts.some((mount) => samePlace(mount, volume)))];
}

async function leftInMount(
  stack: Stack,
  mount: DataMount,
  before: DataMount[],
  after: DataMount[],
  images: ServiceImages,
): Promise<string | undefined> {
  const own = before.filter((old) => old.service === mount.service);
  const covering = own
    .filter((old) => isWithin(mount.target, old.target))
    .sort((a, b) => b.target.length - a.target.length);
  const dropped = (old: DataMount): boolean =>
    !after.some((kept) => kept.source === old.source || samePlace(kept, old));
  const covered = own.filter((old) => isWithin(old.target, mount.target) && dropped(old));
  // A service that is new, beside one that has gone with the same path, was most likely renamed.
  const renamed =
    own.length > 0
      ? []
      : before.filter((old) => !(old.service in images) && old.target === mount.target && dropped(old));
  for (const old of [...covering.slice(0, 1), ...covered, ...renamed]) {
    const beneath = isWithin(mount.target, old.target) ? relative(old.target, mount.target) : "";
    if (await holdsData(stack, old, true, beneath)) return describe(old);
  }
  return undefined;
}

async function leftInContainer(
  { node }: Stack,
  mount: DataMount,
  containers: readonly Container[],
): Promise<string | undefined> {
  for (const { id, name, mounts } of membersOf(containers, mount.service)) {
    if (mounts.some(({ target }) => isWithin(mount.target, target))) continue;
    // The engine counts the mount points that it made as added, too.
    const written = (await node.engine.addedPaths(id)).filter(
      (path) => !mounts.some(({ target }) => isWithin(target, path)),
    );
    if (written.some((path) => path.startsWith(`${mount.target}/`))) return `the container ${name} itself`;
  }
  return undefined;
}

/** `unreadable` is the answer where tugd may not look, as in an engine's volumes when it is not root. */
async function holdsData(stack: Stack, mount: DataMount, unreadable: boolean, beneath = ""): Promise<boolean> {
  const root = mount.kind === "folder" ? mount.source : (await stack.node.engine.volume(mount.source))?.path;
  if (root === undefined) return false;
  if (root === null) return unreadable;
  return holdsWrittenData(stack, join(root, beneath)).catch(() => unreadable);
}

function describe({ kind, source }: DataMount): string {
  return kind === "folder"
    ? source
    : kind === "volume"
      ? `the volume ${source}`
      : `an anonymous volume ${source}`.trimEnd();
}
