import type { Image } from "../../../../platform/engine/engine.ts";
import type { Stack } from "../../stack.ts";
import type { ImageRecord } from "../../state/image-record.ts";
import type { Release } from "../../state/release-record.ts";
import { fullName, isDigest } from "./names.ts";
import { fetchedAs, imagesOf, MARKS, PINS, pinOf, pinPrefix, shortId } from "./pins.ts";

/** Drops this stack's pins that no kept release needs, and with them the images that nobody else has a claim on. */
export async function freeImages(
  { node: { engine }, name, log }: Stack,
  kept: readonly Release[],
  removed: readonly Release[],
): Promise<void> {
  const needed = new Set(kept.flatMap(imagesOf).map(({ id }) => id));
  const used = new Set((await engine.containers()).map(({ imageId }) => imageId));
  for (const { id } of await engine.images(`${pinPrefix(name)}*`)) {
    const image = needed.has(id) ? undefined : await engine.image(id);
    if (!image) continue;
    const pin = pinOf(name, id);
    const records = removed.flatMap(imagesOf).filter((record) => record.id === id);
    const { names, last } = namesToRemove(image, pin, records);
    // The pin stays while a container uses the image, so that a later clean-up finds it again.
    if (last && used.has(id)) continue;
    for (const other of names) await engine.removeImage(other);
    if ((await engine.removeImage(pin)) && last) log.debug(`Removed the image ${shortId(id)}.`);
  }
}

/** What goes along with a pin. `last` says that no name is left then, and so no image. */
function namesToRemove(image: Image, pin: string, records: readonly ImageRecord[]): { names: string[]; last: boolean } {
  const others = image.tags.filter((tag) => tag !== pin && !isDigest(tag));
  if (others.some((tag) => tag.startsWith(`${PINS}:`))) return { names: [], last: false };

  const marks = others.filter((tag) => Object.values(MARKS).some((repository) => tag.startsWith(`${repository}:`)));
  // Version 0.1.0 left a mark that does not say which name it fetched.
  const hasPlainMark = marks.includes(`${MARKS.pulled}:${shortId(image.id)}`);
  const isOurs = (tag: string): boolean =>
    marks.includes(tag) ||
    fetchedAs(image, tag) !== undefined ||
    records.some(({ reference, fetched }) => (fetched || hasPlainMark) && fullName(reference) === tag);
  const pulledByHand = marks.length === 0 && records.some(({ reference, fetched }) => isDigest(reference) && !fetched);
  if (pulledByHand || !others.every(isOurs)) return { names: marks, last: false };

  // A digest holds an image as a tag does. Those that the containerd store only makes up are no names.
  const digests = [...image.tags.filter(isDigest), ...image.digests.filter((name) => !name.endsWith(image.id))];
  return { names: [...others, ...digests], last: true };
}
