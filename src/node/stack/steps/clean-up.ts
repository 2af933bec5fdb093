import { join } from "node:path";
import { isWithin } from "../../../bundle/paths.ts";
import { toFailure } from "../../../core/failure.ts";
import { failures } from "../../../core/failures/table.ts";
import { TEMP_SUFFIX } from "../../../platform/disk.ts";
import { endWaitingApply, stillWaits } from "../local-spec.ts";
import { freeImages } from "../prepare/images/free.ts";
import type { LockedStack } from "../stack.ts";
import type { Journal } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";

/** The newest `keep` healthy releases, and those that a rollback can mean: the one before, and the images and bundle before. */
function retainedEntries({ healthy, current, images_before }: Journal, keep: number): Journal["healthy"] {
  const earlier = healthy.filter(({ release }) => release !== current?.release);
  const targets = [
    earlier.at(-1),
    earlier.findLast(({ sha }) => sha !== current?.sha),
    earlier.find(({ release }) => release === images_before[current?.release ?? ""]),
  ];
  return healthy.filter(
    (entry, index) => index >= healthy.length - keep || entry.release === current?.release || targets.includes(entry),
  );
}

/** Removes staging, and whatever no retained release needs. It never fails the turn that it ends. */
export async function cleanUp(stack: LockedStack, prune = false): Promise<void> {
  const { node, paths, journal, log } = stack;
  const { disk } = node;
  try {
    if (!stillWaits(journal)) await endWaitingApply(stack);
    if (!prune && !(await disk.stat(paths.staging))) return;
    // Staged secrets go first. The empty folder goes last, so that a scrub which is cut short is repeated.
    for (const name of await disk.list(paths.staging)) await disk.remove(join(paths.staging, name));
    for (const name of await disk.list(paths.root))
      if (name.endsWith(TEMP_SUFFIX)) await disk.remove(join(paths.root, name));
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
  const keptIds = new Set(
    [...healthy, current, held, intent?.kind === "deploy" ? intent : null].flatMap((entry) => entry?.release ?? []),
  );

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
