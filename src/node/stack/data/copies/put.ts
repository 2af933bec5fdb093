// Puts a copy in the place of a stack's data, also on a node that has never run the stack.
import { dirname, join } from "node:path";
import { isWithin } from "../../../../bundle/paths.ts";
import { Failure } from "../../../../core/failure.ts";
import { CopyFailed } from "../../../../platform/engine/copies/copies.ts";
import { PROJECT_LABEL } from "../../../../platform/engine/engine.ts";
import { peekStored, writeStored } from "../../../../platform/stored-file.ts";
import { OWNERS } from "../../prepare/owners/data-owners.ts";
import { readModel } from "../../prepare/stage/model-file.ts";
import type { LockedStack, Stack } from "../../stack.ts";
import { NO_LOSSES } from "../../state/data-notes.ts";
import type { DataMount, Journal } from "../../state/journal.ts";
import type { Release } from "../../state/release-record.ts";
import { afterRestore } from "../../state/runs.ts";
import type { Place } from "../../state/snapshots.ts";
import { peekSeeded } from "../edits.ts";
import { samePlace } from "../mounts.ts";
import { dataPath, writeSeeded } from "../seeded.ts";
import { type Copy, readCopy } from "./copy-file.ts";
import { asItIs, holds, originalsOf, placesOf } from "./places.ts";

const VOLUME_LABEL = "com.docker.compose.volume";
const REMEMBERED_KEYS = 50;
const DATA_PREFIX = "data:";

const refusal = (fact: string, remedy: string): Failure => new Failure("DATA_RESTORE_FAILED", fact, { remedy });

/** The path in the bundle, for a place beneath `data/`. */
function bundlePathOf({ name }: Place): string | undefined {
  return name.startsWith(DATA_PREFIX) ? name.slice(DATA_PREFIX.length).replace(/^\.$/, "") : undefined;
}

/**
 * Where each of the copy's places goes on this node, and as what it must exist. Only a copy that is the node's `own`
 * is trusted with a path: it may hold places of a later release too.
 */
export async function targetsOf(stack: Stack, release: Release, copy: Copy, own = false): Promise<Place[]> {
  const { remappedRoot = [] } = await stack.node.engine.info();
  if (remappedRoot.join() !== (copy.remapped_root ?? []).join()) {
    const fact = "The copy is from an engine with other user ids (userns-remap), so no container could use its files.";
    throw refusal(fact, "Use a node whose engine maps them in the same way.");
  }
  const { places } = await placesOf(stack, release);
  const targets: Place[] = [];
  for (const copied of copy.places) {
    const named = places.find(({ name }) => name === copied.name);
    const here = own && copied.kind !== "anonymous" ? copied : (named ?? (own ? copied : undefined));
    if (!here && !copied.absent)
      throw refusal(`The copy holds ${copied.name}, which this release lacks.`, "Use the release that wrote it.");
    if (!here) continue;
    const now = await asItIs(stack, here);
    if (copied.absent && now.absent) continue;
    await refuseLinks(stack, now);
    targets.push({ ...now, folder: copied.folder, file: copied.absent ? now.file : copied.file });
  }
  return targets;
}

/** Beneath a folder that was ever mounted writable, a link may be a container's, and lead anywhere. */
async function refuseLinks(stack: Stack, place: Place): Promise<void> {
  const roots = [...stack.journal.data_roots, ...Object.keys(stack.journal.adopted_data)];
  const parts = bundlePathOf(place)?.split("/") ?? [];
  for (const step of parts.map((_, index) => parts.slice(0, index + 1).join("/"))) {
    const path = dataPath(stack, step);
    if (!roots.some((root) => root !== step && isWithin(step, root))) continue;
    if ((await stack.node.disk.stat(path))?.kind === "link")
      throw refusal(
        `${path} is a link, and data would be put back through it.`,
        "A container may have made it. Remove it.",
      );
  }
}

/** Makes the volumes and folders that the copy's files go into, and gives them. What they hold stays. */
export async function makePlaces(stack: LockedStack, release: Release, copy: Copy): Promise<Place[]> {
  const targets = await targetsOf(stack, release, copy);
  await make(stack, release, targets);
  return targets.map(({ absent, ...place }) => place);
}

async function make(stack: LockedStack, release: Release, targets: readonly Place[]): Promise<void> {
  const { engine, disk } = stack.node;
  const { volumes = {} } = await readModel(stack, release.id);
  for (const target of targets) {
    const { kind, source, file } = target;
    const now = await asItIs(stack, target);
    if (kind !== "folder") {
      if (!now.absent) continue;
      const [key, volume] = Object.entries(volumes).find(([name, one]) => (one?.name ?? name) === source) ?? [];
      // By these Compose knows it for the project's own, and a purge finds it.
      const labels: Record<string, string> = key
        ? { ...(volume?.labels as object), [PROJECT_LABEL]: stack.name, [VOLUME_LABEL]: key }
        : {};
      await engine.createVolume(source, { driver: volume?.driver, options: volume?.driver_opts, labels });
      continue;
    }
    await refuseLinks(stack, target);
    if (!now.absent && Boolean(now.file) === Boolean(file)) continue;
    // The engine makes a folder in the place of a file that is missing.
    if (!now.absent) await disk.remove(source);
    await disk.makeFolder(file ? dirname(source) : source, 0o755);
    await (file ? disk.write(source, "") : disk.sync(dirname(source)));
  }
}

/** Fills the places that the journal says are being restored. Safe to repeat after a crash. */
export async function finishRestoring(stack: LockedStack, release: Release, signal: AbortSignal): Promise<void> {
  const { restoring, scrap = [], data_keys = [] } = stack.journal;
  if (!restoring) return;
  const { from, places, discard, key } = restoring;
  const copy = await readCopy(stack, from);
  await make(stack, release, places);
  await (await stack.node.engine.copies()).putBack(from, originalsOf(places), signal).catch((error: unknown) => {
    if (!(error instanceof CopyFailed)) throw error;
    const fact = `The data could not be put back, so ${stack.name} stays stopped: ${error.message}.`;
    throw refusal(fact, "Mend that, and the next tick goes on. Or restore another snapshot.");
  });
  await recordArrival(stack, copy, places, {
    restoring: undefined,
    data_keys: [...data_keys, key].slice(-REMEMBERED_KEYS),
    ...(isWithin(from, stack.paths.fetched) && { runs: afterRestore(stack.journal.runs, copy.taken_at) }),
    ...(discard && { scrap: [...scrap, from] }),
  });
}

/** The places now hold the copy's files. What the node knew of their earlier content gives way to what came with it. */
export async function recordArrival(
  stack: LockedStack,
  copy: Copy,
  places: readonly Place[],
  also: Partial<Journal> = {},
): Promise<void> {
  const { node, paths, journal } = stack;
  const roots = places.flatMap((place) => bundlePathOf(place) ?? []);
  const isReplaced = (path: string): boolean => roots.some((root) => isWithin(path, root));
  const seeded = copy.seeded.filter(([path]) => isReplaced(path));
  if (roots.length > 0) {
    const owners = (await peekStored(node.disk, paths.owners, OWNERS).catch(() => undefined))?.given ?? [];
    const given = [
      ...owners.filter(({ path }) => !isReplaced(path)),
      ...copy.owners.filter(({ path }) => isReplaced(path)),
    ];
    await writeSeeded(
      stack,
      new Map([...[...(await peekSeeded(stack))].filter(([path]) => !isReplaced(path)), ...seeded]),
    );
    await writeStored(node.disk, paths.owners, OWNERS, { given });
  }
  const mounts = places.flatMap(({ kind, source, mounts }) =>
    mounts.map(
      ({ service, target, beneath = "" }): DataMount => ({ service, target, kind, source: join(source, beneath) }),
    ),
  );
  const stays = (old: DataMount): boolean =>
    !mounts.some((mount) => samePlace(mount, old)) ||
    mounts.some((mount) => samePlace(mount, old) && mount.source === old.source);
  const kept = journal.mounts.filter(stays);
  const isFilled = ({ source }: { source: string }): boolean =>
    places.some((place) => holds(place, { kind: source.startsWith("/") ? "folder" : "volume", source }));
  await stack.record({
    mounts: [
      ...kept,
      ...mounts.filter((mount) => !kept.some((old) => samePlace(old, mount) && old.source === mount.source)),
    ],
    reattached: journal.reattached.filter(stays),
    sightings: (journal.sightings ?? []).filter((sighting) => !isFilled(sighting)),
    data_roots: [...new Set([...journal.data_roots, ...roots])],
    // Their times no longer tell, so the next look reads them.
    edited: [...new Set([...journal.edited, ...seeded.map(([path]) => path)])].sort(),
    losses: NO_LOSSES,
    finished: copy.finished,
    stale: undefined,
    ...also,
  });
}
