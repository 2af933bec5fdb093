// What a command says of the digests to which a stack's tags are fixed.
import type { Measured } from "../../bundle/pack.ts";
import { shortDigest, someOf } from "../../core/text.ts";
import { fullName } from "../../node/stack/prepare/images/names.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { type ImageView, imageApi } from "../../protocol/routes/images.ts";
import { commandLog } from "../command.ts";

type Place = { readonly env?: string | undefined; readonly stack?: string | undefined };

/** As the hub has them now. They are only for notes, so a failure gives none. */
export async function imagesIn(hub: OperatorClient, query: Place): Promise<readonly ImageView[]> {
  return (await hub.call(imageApi.list, { query }).catch(() => undefined))?.images ?? [];
}

/** After a deploy: what its tags were fixed to, and which were not. */
export function pinNotes(images: readonly ImageView[]): string[] {
  const pinned = images.flatMap(({ image, digest }) => (digest ? `${image} to ${shortDigest(digest)}` : []));
  return [
    ...(pinned.length > 0 ? [`Pinned ${someOf(pinned, 20)}.`] : []),
    ...images.flatMap(({ image, state, detail }) => (state === "unpinned" ? `${image} is not pinned. ${detail}` : [])),
  ];
}

export async function tellPins(hub: OperatorClient, env: string, stack: string): Promise<void> {
  for (const note of pinNotes(await imagesIn(hub, { env, stack }))) commandLog().info(note);
}

/** Before any node has looked: the images that the bundle builds, and those that the deploy `before` could not pin. */
export function unpinnedAhead({ images, manifest }: Measured, before: readonly ImageView[]): string[] {
  const notes = new Map<string, string>();
  for (const { name, written, isBuilt } of images) {
    const tag = name ? fullName(name) : written;
    const last = before.find(({ image, state }) => image === tag && state === "unpinned");
    if (Object.hasOwn(manifest.shipped ?? {}, tag)) continue;
    if (isBuilt) notes.set(tag, `${tag} is not pinned. Each node builds it.`);
    else if (last && !notes.has(tag)) notes.set(tag, `${tag} was not pinned at the last deploy. ${last.detail}`);
  }
  return [...notes.values()];
}
