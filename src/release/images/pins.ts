import { sha256 } from "../../core/canonical-json.ts";
import type { Release } from "../../state/release-record.ts";
import type { Stack } from "../stack.ts";

// Tags move: a build or a pull can point `app:latest` elsewhere while a retained release still needs the old image.
// So each stack tags the images of its releases with names of its own.

const PINS = "tugd.local/pinned";
/** Marks an image that tugd pulled or built. Only such an image is ever removed. */
const FETCHED = "tugd.local/fetched";
const MAX_NAME_IN_TAG = 100;

const shortId = (id: string): string => id.replace(/^sha256:/, "").slice(0, 16);

function pinPrefix(stack: string): string {
  return `${PINS}:${stack.length > MAX_NAME_IN_TAG ? sha256(stack) : stack}.`;
}

export function pinOf(stack: string, id: string): string {
  return pinPrefix(stack) + shortId(id);
}

function imageIds(release: Release): string[] {
  return [...new Set(Object.values(release.services).map(({ image }) => image.id))];
}

export async function pinImages({ node, name }: Stack, release: Release): Promise<void> {
  await Promise.all(imageIds(release).map((id) => node.engine.tagImage(id, pinOf(name, id))));
}

export function markFetched({ node }: Stack, id: string): Promise<void> {
  return node.engine.tagImage(id, `${FETCHED}:${shortId(id)}`);
}

/** The references of the release's images that the engine no longer has. */
export async function missingImages({ node }: Stack, release: Release): Promise<string[]> {
  const images = Object.values(release.services).map(({ image }) => image);
  const found = await Promise.all(images.map(({ id }) => node.engine.image(id)));
  return [...new Set(images.filter((_, index) => !found[index]).map(({ reference }) => reference))];
}

/** Drops this stack's pins that no kept release needs, and the images that tugd fetched for the `removed` ones alone. */
export async function unpinImages(
  { node, name, log }: Stack,
  kept: readonly Release[],
  removed: readonly Release[],
): Promise<void> {
  const { engine } = node;
  const needed = new Set(kept.flatMap(imageIds));
  const used = new Set((await engine.containers()).map(({ imageId }) => imageId));
  for (const { id } of await engine.images(`${pinPrefix(name)}*`)) {
    if (needed.has(id)) continue;
    const pin = pinOf(name, id);
    const mark = `${FETCHED}:${shortId(id)}`;
    const tags = (await engine.image(id))?.tags ?? [];
    const references = removed
      .flatMap((release) => Object.values(release.services))
      .filter(({ image }) => image.id === id);
    const ours = new Set([pin, mark, ...references.map(({ image }) => asTag(image.reference))]);
    const onlyOurs = tags.includes(mark) && tags.every((tag) => ours.has(tag)) && !used.has(id);
    if (onlyOurs) {
      // The pin goes last: the engine refuses that while any container uses the image, and the next prune tries again.
      for (const tag of tags.filter((other) => other !== pin)) await engine.removeImage(tag);
      if (await engine.removeImage(pin)) log.debug(`Removed the image ${shortId(id)}.`);
    } else await engine.removeImage(pin);
  }
}

/** A reference as the engine lists it among an image's tags. */
function asTag(reference: string): string {
  const short = reference.replace(/^docker\.io\/(library\/)?/, "").replace(/@.*/, "");
  return short.lastIndexOf(":") > short.lastIndexOf("/") ? short : `${short}:latest`;
}
