import { sha256 } from "../../../../core/canonical-json.ts";
import type { Image } from "../../../../platform/engine/engine.ts";
import type { Stack } from "../../stack.ts";
import type { ImageRecord } from "../../state/image-record.ts";
import type { Release } from "../../state/release-record.ts";
import { fullName, isDigest } from "./names.ts";

// Tags move: a build or a pull can point `app:latest` elsewhere while a retained release still needs the old image.
// So each stack tags the images of its releases with names of its own.

export const PINS = "tugd.local/pinned";
/** These mark an image that tugd pulled or built, and the name that it gave it. Only such a name is ever removed. */
export const MARKS = { pulled: "tugd.local/fetched", built: "tugd.local/built" } as const;
const MAX_NAME_IN_TAG = 100;

export const shortId = (id: string): string => id.replace(/^sha256:/, "").slice(0, 16);

export function pinPrefix(stack: string): string {
  return `${PINS}:${stack.length > MAX_NAME_IN_TAG ? sha256(stack) : stack}.`;
}

export function pinOf(stack: string, id: string): string {
  return pinPrefix(stack) + shortId(id);
}

function markOf(how: keyof typeof MARKS, id: string, reference: string): string {
  return `${MARKS[how]}:${shortId(id)}.${sha256(fullName(reference)).slice(0, 8)}`;
}

/** How tugd came by the image under this name, if it did. */
export function fetchedAs({ id, tags }: Image, reference: string): keyof typeof MARKS | undefined {
  return (["pulled", "built"] as const).find((how) => tags.includes(markOf(how, id, reference)));
}

/** Gives the images all their names, of which a prune leaves only one. Tells the ids of those that are gone. */
export async function nameImages(
  { node: { engine }, name }: Stack,
  records: readonly ImageRecord[],
): Promise<string[]> {
  const gone: string[] = [];
  const named = [...new Set(records.map(({ id }) => id))].map(async (id) => {
    const image = await engine.image(id);
    if (!image) return void gone.push(id);
    const names = new Set([pinOf(name, id)]);
    for (const { reference, fetched, build_hash } of records.filter((record) => record.id === id)) {
      if (fetched) names.add(markOf(build_hash ? "built" : "pulled", id, reference));
      const isLost =
        !isDigest(reference) && !image.tags.includes(fullName(reference)) && !(await engine.image(reference));
      if (isLost) names.add(fullName(reference));
    }
    for (const tag of names) if (!image.tags.includes(tag)) await engine.tagImage(id, tag);
  });
  await Promise.all(named);
  return gone;
}

export function imagesOf({ services }: Pick<Release, "services">): ImageRecord[] {
  return Object.values(services).map(({ image }) => image);
}

export async function pinImages(stack: Stack, release: Release): Promise<void> {
  await nameImages(stack, imagesOf(release));
}
