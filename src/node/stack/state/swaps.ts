import { z } from "zod";

const bindingSchema = z.object({
  hostAddress: z.string(),
  hostPort: z.number(),
  port: z.number(),
  udp: z.boolean().optional(),
});

/** Where clients find a container. It outlives the container, so that they can be served while it is replaced. */
const placeSchema = z.object({
  name: z.string(),
  attachments: z
    .array(
      z.object({
        network: z.string(),
        addresses: z.array(z.string()).readonly(),
        aliases: z.array(z.string()).readonly(),
      }),
    )
    .readonly(),
  bindings: z.array(bindingSchema).readonly(),
});
export type Place = z.infer<typeof placeSchema>;

/** An entry of a service's `ports`. `published` is a port, a range, or empty for any. */
const publishingSchema = z.object({ published: z.string(), target: z.number(), udp: z.boolean().optional() });
export type Publishing = z.infer<typeof publishingSchema>;

/** Written before each step. While there is one, the service may have spares, placeholders and rules. */
export const swapSchema = z.object({
  /** In `replace` the spare is the only one that serves, so an interrupted deploy or its rollback goes on with it. */
  step: z.enum(["spare", "drain", "replace", "hold", "end"]),
  /** Of the spares. */
  release: z.string().optional(),
  /** The rules are in the containers on these. */
  networks: z.array(z.string()),
  /** Of the containers that are being replaced. */
  places: z.array(placeSchema).default([]),
  /** What the spare's definition publishes. */
  publishes: z.array(publishingSchema).default([]),
  /** The ports on which the containers served. */
  ports: z.array(z.number()).default([]),
  /** The others on which they listened. */
  side_ports: z.array(z.number()).default([]),
  /** A proxy finds the spares by itself, and must be kept from them. */
  barred: z.boolean().optional(),
  drain_ms: z.number().default(0),
});
export type Swap = z.infer<typeof swapSchema>;

/** Written before the rules are set that keep the outside from the whole stack. */
export const sealSchema = z.object({
  networks: z.array(z.string()),
  /** The containers of others on them, each with its process id. The rules are in these. */
  outsiders: z.array(z.string()),
  /** A stack with no network needs none. */
  has_rules: z.boolean(),
});

/** By service: where its containers were when tugd last started any. The engine forgets that when one stops. */
export const addressesSchema = z.record(z.string(), placeSchema.shape.attachments);
