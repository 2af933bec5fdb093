import { hashJson } from "../../../../core/canonical-json.ts";
import { isFailure } from "../../../../core/failure.ts";
import { shortSha } from "../../../../core/text.ts";
import { ADOPTED_SUFFIX } from "../../../../protocol/checkin.ts";
import { declaredVars, type Target } from "../../spec.ts";
import type { Stack } from "../../stack.ts";
import { releasePaths } from "../../state/paths.ts";
import { type Release, readRelease, readReleaseFile, releaseDir, SECRETS, SEEDS } from "../../state/release-record.ts";
import { requireImages } from "../images/restore.ts";
import { awaitExternals, refuseRollback } from "../refusals/host.ts";
import { obtainBundle } from "./bundles.ts";
import { MODEL } from "./model-file.ts";

/** A release on this node that already answers the target: the one held for it, or the one that a rollback names. */
export async function retainedRelease(stack: Stack, target: Target, signal: AbortSignal): Promise<Release | undefined> {
  const { node, journal, log } = stack;
  const { held, healthy, current } = journal;
  if (held?.sha === target.sha && held.generation === target.generation)
    return usableRelease(stack, held.release, signal);
  const ofSha = healthy.filter(({ sha }) => sha === target.sha);
  // What was adopted has no bundle to render anew, so a refresh of it starts it as it is.
  const isAdopted = ofSha.some(({ release }) => release.endsWith(ADOPTED_SUFFIX));
  if (!target.retained && !(isAdopted && (target.allowRollback || current?.sha === target.sha))) return undefined;

  const id = await answeringId(stack, target);
  const release = id && (await usableRelease(stack, id, signal));
  if (!release) {
    log.info(`No release of ${shortSha(target.sha)} is retained here, so it is made anew.`);
    return undefined;
  }
  // The key that signed it may have been withdrawn since.
  if (node.config.trusted_keys) await obtainBundle(stack, target, signal);
  refuseRollback(stack, target, release.manifest);
  await awaitExternals(stack, release.externals);
  return release;
}

/** The healthy release that a rollback names, else the newest that has the target's bundle and vars. */
async function answeringId(stack: Stack, target: Target): Promise<string | undefined> {
  const { node, paths, journal } = stack;
  const ids = journal.healthy.filter(({ sha }) => sha === target.sha).map(({ release }) => release);
  const named = ids.find((id) => id === target.retained?.releaseId);
  if (named) return named;
  for (const id of ids.toReversed()) {
    const release = await readRelease(node.disk, paths, id).catch(() => undefined);
    if (release && hashJson(release.vars) === hashJson(declaredVars(release.manifest.vars, target.vars))) return id;
  }
  return undefined;
}

/** Whose secrets a rollback starts from: the healthy release that it names, else the newest of its bundle. */
export function retainedId({ journal }: Stack, { sha, retained }: Target): string | undefined {
  const ofSha = journal.healthy.filter((entry) => entry.sha === sha).map(({ release }) => release);
  return ofSha.find((release) => release === retained?.releaseId) ?? ofSha.at(-1);
}

/** The release, if its records and the images that it needs are here. With a `signal`, pruned ones are fetched again. */
export async function usableRelease(stack: Stack, id: string, signal?: AbortSignal): Promise<Release | undefined> {
  const release = await readWholeRelease(stack, id).catch(() => undefined);
  try {
    if (release) await requireImages(stack, release, signal);
    return release;
  } catch (error) {
    if (isFailure(error, "START_FAILED")) return undefined;
    throw error;
  }
}

/** Fails if any of the release's records is damaged. */
export async function readWholeRelease({ node: { disk }, paths }: Stack, id: string): Promise<Release> {
  const files = releasePaths(releaseDir(paths, id));
  const [release] = await Promise.all([
    readRelease(disk, paths, id),
    readReleaseFile(disk, files.model, MODEL),
    readReleaseFile(disk, files.seeds, SEEDS),
    readReleaseFile(disk, files.secrets, SECRETS),
  ]);
  return release;
}
