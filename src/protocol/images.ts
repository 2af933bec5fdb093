import { z } from "zod";

// What nodes and the hub tell each other of a stack's images. An image is known by its whole name, tag included, and
// only ever gets a digest. So whatever a node says, no other fetches from a repository that its own bundle does not name.

export const MAX_PINS = 200;
export const digestSchema = z.string().regex(/^sha256:[0-9a-f]{64}$/, "expected sha256: and 64 hex digits");
export const tagSchema = z.string().regex(/^[A-Za-z0-9[][\w./:[\]-]{0,400}:[\w][\w.-]{0,127}$/);

const pinSchema = z.object({
  /** Of the multi-platform index, where the tag names one. */
  digest: digestSchema.optional(),
  /** Why there is none. */
  unpinned: z.enum(["built", "local", "shipped", "unresolved"]).optional(),
  /** A publish leaves it as it is: only services with data use it, or its `pull_policy` says so. */
  kept: z.enum(["data", "policy"]).optional(),
  /** It is from the revision before, and no node has yet said that it is still kept. */
  carried: z.boolean().optional(),
  /** The change is about this very image, so a node that cannot get it does not go on with another. */
  exact: z.boolean().optional(),
});
export type Pin = z.infer<typeof pinSchema>;

/** By tag: the digest that it is fixed to. */
export const pinsSchema = z.record(tagSchema, pinSchema);
export type Pins = Readonly<Record<string, Pin>>;

/** The pins after a node has said what it `found`. The first digest stays. It is the very object if nothing is new. */
export function withFound(pins: Pins, found: Pins): Pins {
  const news = Object.entries(found).flatMap(([tag, one]) => {
    const next = agreed(pins[tag], one);
    const isSame = (["digest", "unpinned", "kept", "carried"] as const).every((key) => next[key] === pins[tag]?.[key]);
    return isSame ? [] : [[tag, next] as const];
  });
  // A var can name one tag after another, so the oldest make room.
  return news.length > 0 ? Object.fromEntries([...Object.entries(pins), ...news].slice(-MAX_PINS)) : pins;
}

function agreed(had: Pin | undefined, { digest, unpinned, kept }: Pin): Pin {
  if (unpinned === "shipped") return { unpinned, kept };
  if (!digest) return had ?? { unpinned };
  if (!had?.digest) return { digest, kept };
  if (had.carried) return { digest: kept ? had.digest : digest, kept };
  return had.digest === digest ? { ...had, kept: kept ?? had.kept } : had;
}
