// Whether a container runs what a release defines. Another can stand in its place: one that a failed `compose up` did
// not get to, or one that a person or a program such as Watchtower has made.
import { basename, dirname } from "node:path";
import { sameJson } from "../../../core/canonical-json.ts";
import type { Container } from "../../../platform/engine/engine.ts";
import { readModel } from "../prepare/stage/model-file.ts";
import type { Stack } from "../stack.ts";
import { wasHealthy } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";
import type { Watch } from "../state/watch.ts";

const FILES_LABEL = "com.docker.compose.project.config_files";
const HASH_LABEL = "com.docker.compose.config-hash";
const KEPT_DIGITS = 16;

/** The release from whose file Compose made it. A later one keeps it, if its service is the same. */
export function makerOf({ paths }: Pick<Stack, "paths">, { labels }: Container): string | undefined {
  const folder = dirname(labels[FILES_LABEL] ?? "");
  return dirname(folder) === paths.releases ? basename(folder) : undefined;
}

function definitionOf({ service, labels, imageId }: Container): string {
  return `${service} ${labels[HASH_LABEL]?.slice(-KEPT_DIGITS)} ${imageId.slice(-KEPT_DIGITS)}`;
}

/** Nothing is known of a release that was adopted or that tugd 0.1 deployed, so its containers count. */
function isOwn(stack: Stack, release: Release, container: Container): boolean {
  const { own } = stack.journal.watch;
  if (own?.release !== release.id || own.definitions.includes(definitionOf(container))) return true;
  // A repair fits the file to the node, and gives a replica its volumes through Compose's standard input.
  const isPiped = basename(container.labels[FILES_LABEL] ?? "") === "-" && wasHealthy(stack.journal, release.id);
  const isRemade = isPiped || makerOf(stack, container) === release.id;
  return isRemade && container.imageId === release.services[container.service]?.image.id;
}

/** A deploy has containers of two releases, and judges them itself. */
export function isOther(stack: Stack, release: Release, container: Container): boolean {
  return !stack.journal.intent && !isOwn(stack, release, container);
}

/** For a release whose `compose up` has got to its end. */
export function allOwn({ id }: Pick<Release, "id">, members: readonly Container[]): Watch["own"] {
  return { release: id, definitions: [...new Set(members.map(definitionOf))] };
}

/** For one whose `compose up` may not have: what it has made, and what it shares with the release before. */
export async function provenOwn(stack: Stack, release: Release, members: readonly Container[]): Promise<Watch["own"]> {
  const { node, paths, journal } = stack;
  const earlierId = journal.watch.own?.release ?? journal.current?.release ?? release.id;
  const [earlier, was, is] = await Promise.all([
    readRelease(node.disk, paths, earlierId).catch(() => undefined),
    readModel(stack, earlierId).catch(() => undefined),
    readModel(stack, release.id).catch(() => undefined),
  ]);
  const isUnchanged = (service: string): boolean =>
    earlier?.services[service]?.image.id === release.services[service]?.image.id &&
    sameJson(was?.services[service], is?.services[service]);
  const isShared = (one: Container): boolean => !!earlier && isUnchanged(one.service) && isOwn(stack, earlier, one);
  return allOwn(
    release,
    members.filter((one) => makerOf(stack, one) === release.id || isShared(one)),
  );
}
