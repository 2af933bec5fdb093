import { z } from "zod";

// The parts of Vault's replies that tugd reads. OpenBao and the hub's built-in store give the same.
// They are built when first used, which most ticks never do.

const metaSchema = z.record(z.string(), z.unknown()).nullish();

/** The answer to a login or a renewal. A duration of 0 never ends. */
export const authReplySchema = z.lazy(() =>
  z.object({
    auth: z.object({
      client_token: z.string().nullish(),
      lease_duration: z.number().nullish(),
      metadata: metaSchema,
    }),
  }),
);

export const lookupReplySchema = z.lazy(() =>
  z.object({
    data: z.object({
      ttl: z.number().nullish(),
      creation_ttl: z.number().nullish(),
      meta: metaSchema,
      /** The route that made the token. Whoever may create tokens can choose their `meta`, but not this. */
      path: z.string().nullish(),
      /** Absent in the root namespace. */
      namespace_path: z.string().nullish(),
      entity_id: z.string().nullish(),
    }),
  }),
);
export type TokenLookup = z.infer<typeof lookupReplySchema>["data"];

/** Whether a path stays beneath the one that it is appended to. */
export function isContainedPath(path: string): boolean {
  return path.split("/").every((part) => part !== "" && part !== "." && part !== ".." && !/[\\\p{Cc}]/u.test(part));
}
