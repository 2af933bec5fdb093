import { type Stack, viewStack } from "../../stack.ts";
import { listStacks } from "../../state/paths.ts";
import { readRelease } from "../../state/release-record.ts";
import { fullName } from "../images/names.ts";
import { readModel } from "../stage/model-file.ts";
import { isNamedAfter, namesOf, type Thing, thingsOf } from "./reach.ts";

/** What the releases that a stack retains have named. */
export interface Holdings {
  readonly things: Thing[];
  /** The ids of the images that it built. */
  readonly builtIds: string[];
}

export async function holdingsOf(stack: Stack): Promise<Holdings> {
  const { current, held, healthy } = stack.journal;
  const holdings: Holdings = { things: [], builtIds: [] };
  for (const id of new Set([current, held, ...healthy].flatMap((entry) => entry?.release ?? []))) {
    try {
      const { services } = await readRelease(stack.node.disk, stack.paths, id);
      const built = Object.entries(services).filter(([, { image }]) => image.build_hash);
      const names = built.map(([name]) => name);
      holdings.things.push(...thingsOf(await readModel(stack, id), stack.name, names));
      holdings.builtIds.push(...built.map(([, { image }]) => image.id));
    } catch {
      // A damaged release vouches for nothing, and the engine still tells what its containers have.
    }
  }
  return holdings;
}

/** Tells the things that belong to another stack or Compose project, though their names may look like this stack's. */
export async function takenByOthers(
  { node, name: own }: Stack,
  namesakes: readonly string[],
): Promise<(thing: Thing) => Promise<boolean>> {
  const { engine } = node;
  const stacks = (await listStacks(node.disk, node.stateDir)).filter((name) => name !== own);
  const holdings = await Promise.all(stacks.map((name) => viewStack(node, name).then(holdingsOf, () => undefined)));
  const theirs = holdings.flatMap((held) => held?.things ?? []);
  const builtIds = holdings.flatMap((held) => held?.builtIds ?? []);
  const containers = (await engine.containers()).filter(({ project }) => project !== own);
  const others = [...new Set([...stacks, ...namesakes, ...containers.map(({ project }) => project)])].filter(Boolean);

  const has = (kind: Thing["kind"], name: string): boolean =>
    theirs.some((thing) => thing.kind === kind && thing.name === name && (kind === "image" || !thing.borrowed));
  const isNamesakes = (thing: Thing): boolean =>
    others.some((other) => other.length > own.length && namesOf(thing).some((name) => isNamedAfter(other, name)));
  const isComposeName = (name: string): boolean =>
    others.some((other) => name.startsWith(other) && /^[-_].+[-_]\d+$/.test(name.slice(other.length)));
  const isBuiltByOthers = async (name: string): Promise<boolean> => {
    if (has("tag", name) || containers.some(({ project, service }) => fullName(`${project}-${service}`) === name))
      return true;
    // By its id or digest. Under a tag of its own it may be a base image to which their build added nothing.
    const image = await engine.image(name.replace(/^([0-9a-f]+):latest$/, "$1"));
    return image !== undefined && builtIds.includes(image.id) && !image.tags.includes(name);
  };

  return async (thing) => {
    const { kind, name } = thing;
    switch (kind) {
      case "volume":
      case "writes":
        return (
          isNamesakes(thing) || has("volume", name) || ![own, ""].includes((await engine.volume(name))?.project ?? "")
        );
      case "image":
        return isBuiltByOthers(name);
      case "tag":
        return has("image", name) || has("tag", name) || containers.some(({ image }) => fullName(image) === name);
      case "container":
      case "link":
        return (
          has("container", name) ||
          containers.some((container) => container.name === name) ||
          (isComposeName(name) && (!isNamedAfter(own, name) || isNamesakes(thing)))
        );
      default:
        return isNamesakes(thing) || has(kind, name);
    }
  };
}
