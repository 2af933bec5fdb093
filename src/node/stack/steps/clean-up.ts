import { join } from "node:path";
import { isWithin } from "../../../bundle/paths.ts";
import { toFailure } from "../../../core/failure.ts";
import { failures } from "../../../core/failures/table.ts";
import { shortSha } from "../../../core/text.ts";
import { TEMP_SUFFIX } from "../../../platform/disk.ts";
import { type Forgotten, waitingSpec } from "../plan.ts";
import { freeImages } from "../prepare/images/pins.ts";
import type { LockedStack } from "../stack.ts";
import type { Journal } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";
import { endHelper } from "./in-use.ts";

/** The newest `keep` healthy releases, and those that a rollback can mean: the one before, and the images and bundle before. */
function retainedEntries(journal: Journal, keep: number): Journal["healthy"] {
  const { healthy, current, images_before } = journal;
  const earlier = healthy.filter(({ release }) => release !== current?.release);
  const targets = [
    earlier.at(-1),
    earlier.findLast(({ sha }) => sha !== current?.sha),
    earlier.find(({ release }) => release === images_before[current?.release ?? ""]),
    ...earlier.filter(({ release }) => releasesOfSnapshots(journal).includes(release)),
  ];
  return healthy.filter(
    (entry, index) => index >= healthy.length - keep || entry.release === current?.release || targets.includes(entry),
  );
}

/** A snapshot brings its code back too. A `down` leaves no release, for each holds secrets. */
function releasesOfSnapshots({ snapshots = [], down }: Journal): string[] {
  return down ? [] : snapshots.flatMap(({ release }) => release?.id ?? []);
}

/** Drops what was kept for a spec that no longer stands. A rollout's receipts stay. */
export async function forget(stack: LockedStack, parts: readonly Forgotten[]): Promise<void> {
  const { node, paths, journal, log } = stack;
  const has = (part: Forgotten): boolean => parts.includes(part);
  if (has("held")) log.info(`Its rollout has ended, so ${shortSha(journal.held?.sha ?? "")} is no longer held.`);
  // The folder asks for a clean-up, of the next holder of the lock too if this one is killed.
  await node.disk.makeFolder(paths.staging);
  if (has("local_spec")) await node.disk.remove(paths.waitingSecrets);
  await stack.record({
    ...(has("local_spec") && { local_spec: undefined }),
    ...(has("held") && { held: null }),
    ...(has("attempt") && { attempt: null }),
  });
}

/** Removes staging, and whatever no retained release needs. It never fails the work that it ends. */
export async function cleanUp(stack: LockedStack, prune = false): Promise<void> {
  const { node, paths, journal, log } = stack;
  const { disk } = node;
  try {
    if (journal.local_spec && !waitingSpec(journal)) await forget(stack, ["local_spec"]);
    if (await disk.stat(paths.fetched)) await (await import("../backup/fetch.ts")).dropFetched(stack);
    if (!prune && !(await disk.stat(paths.staging))) return;
    // Staged secrets go first. The empty folder goes last, so that a clean-up which is cut short is repeated.
    for (const name of await disk.list(paths.staging)) await disk.remove(join(paths.staging, name));
    for (const name of await disk.list(paths.root))
      if (name.endsWith(TEMP_SUFFIX)) await disk.remove(join(paths.root, name));
    if (stack.journal.scrap?.length) await (await import("../data/snapshots/store.ts")).removeScrap(stack);
    await endHelper(stack);
    if (!journal.released) await removeUnused(stack, prune ? 0 : node.config.keep_releases);
    await disk.remove(paths.staging);
  } catch (error) {
    log.warn(`Could not clean up: ${toFailure(error)}`);
  }
}

async function removeUnused(stack: LockedStack, keep: number): Promise<void> {
  const { node, paths } = stack;
  const { disk } = node;
  const healthy = retainedEntries(stack.journal, keep);
  if (healthy.length < stack.journal.healthy.length) await stack.record({ healthy });
  const { current, held, intent, attempt } = stack.journal;
  const keptIds = new Set([
    ...[...healthy, current, held, intent?.kind === "deploy" ? intent : null].flatMap((entry) => entry?.release ?? []),
    ...releasesOfSnapshots(stack.journal),
  ]);

  const kept: Release[] = [];
  const removed: Release[] = [];
  let unreadable = false;
  for (const id of await disk.list(paths.releases)) {
    const release = await readRelease(disk, paths, id).catch(() => undefined);
    if (release) (keptIds.has(id) ? kept : removed).push(release);
    if (keptIds.has(id)) unreadable ||= !release;
    else await disk.remove(join(paths.releases, id));
  }
  // There is no telling what a damaged release needs.
  if (unreadable) return;

  const mounted = (await node.engine.containers()).flatMap(({ mounts }) => mounts.map(({ source }) => source));
  const sweep = async (folder: string, needed: readonly (string | undefined)[]): Promise<void> => {
    for (const name of await disk.list(folder)) {
      const path = join(folder, name);
      if (!needed.includes(name) && !mounted.some((source) => isWithin(source, path))) await disk.remove(path);
    }
  };
  await sweep(
    paths.files,
    kept.flatMap(({ files }) => files),
  );
  await sweep(paths.bundles, [...kept.map(({ sha }) => sha), attempt?.sha]);
  // A deploy that is only waiting would have to pull its images again.
  const retrying = attempt && failures[attempt.failure.code].retry !== "republish";
  if ((removed.length > 0 && !retrying) || keep === 0) await freeImages(stack, kept, removed);
}
