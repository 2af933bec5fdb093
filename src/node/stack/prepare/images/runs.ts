import type { Target } from "../../spec.ts";
import type { Stack } from "../../stack.ts";
import { type Journal, wasHealthy } from "../../state/journal.ts";
import { type Release, readRelease } from "../../state/release-record.ts";

/** Whether a service of this bundle has had its run. After a `down`, only jobs stay done. */
export function hasHadItsRun({ finished, current }: Journal, sha: string, service: string, isJob: boolean): boolean {
  return (finished[sha] ?? []).includes(service) && (current !== null || isJob);
}

/** The services that may yet be started, and so need their images. A prune takes those of the others. */
export function servicesToStart(journal: Journal, { sha, services }: Release): string[] {
  return Object.entries(services)
    .filter(([name, { replicas, role }]) => replicas > 0 && !hasHadItsRun(journal, sha, name, role === "job"))
    .map(([name]) => name);
}

/** The services whose tags name other images than in an `earlier` release of the bundle. A new migration is in one. */
export function servicesWithMovedTags(earlier: Release, { services }: Pick<Release, "services">): string[] {
  const built = Object.values(services).flatMap(({ image }) => (image.build_hash ? image.reference : []));
  return Object.entries(services)
    .filter(([name, { image }]) => {
      const before = earlier.services[name]?.image;
      return (
        before?.reference === image.reference && ![before.id, ""].includes(image.id) && !built.includes(image.reference)
      );
    })
    .map(([name]) => name);
}

/** The same, against the last healthy release of the bundle. */
export async function movedSinceLastRun({ node, paths, journal }: Stack, release: Release): Promise<string[]> {
  const id = journal.healthy.findLast(({ sha }) => sha === release.sha)?.release;
  const earlier = id && id !== release.id && (await readRelease(node.disk, paths, id).catch(() => undefined));
  return earlier ? servicesWithMovedTags(earlier, release) : [];
}

/**
 * The journal's `images_before`, with `release` added. If its images are the previous release's, it inherits that one's
 * entry.
 */
export function imagesBefore(
  journal: Journal,
  { id, sha }: Release,
  target: Target,
  moved: boolean,
): Journal["images_before"] {
  const known = Object.fromEntries(Object.entries(journal.images_before).filter(([each]) => wasHealthy(journal, each)));
  const { current } = journal;
  const runs = current?.sha === sha ? current.release : undefined;
  const from = target.retained ? (target.retained.releaseId ?? runs) : runs;
  if (!from || wasHealthy(journal, id)) return known;
  const before = moved ? from : known[from];
  return before ? { ...known, [id]: before } : known;
}

/** Where a rollback goes without leaving the running bundle, if anywhere. */
export function releaseBeforeNewImages(journal: Journal): string | undefined {
  const { current, attempt, tags_seen: seen, images_before } = journal;
  // A publish of this bundle has failed, and what runs is the release before it.
  const wasUndone = attempt?.sha === current?.sha && (seen?.generation ?? 0) > (current?.generation ?? 0);
  const before = wasUndone ? current?.release : images_before[current?.release ?? ""];
  return wasHealthy(journal, before) ? before : undefined;
}
