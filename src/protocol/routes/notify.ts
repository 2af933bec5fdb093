import { z } from "zod";
import { idSchema } from "../checkin.ts";
import { CHANNEL_TYPES, DEFAULT_KINDS, kindsSchema } from "../notify.ts";
import type { Api } from "./contract.ts";

// Where the hub sends notifications. No reply holds a channel's URL, or any part of it.

/** The hub calls whatever address a channel has, and tells it of the hub's own tokens. */
const access = { role: "admin", reach: "hub" } as const;

const channelSchema = z.object({
  name: z.string(),
  type: z.enum(CHANNEL_TYPES),
  /** Empty for all. */
  envs: z.array(z.string()),
  on: z.array(z.string()),
  state: z.enum(["new", "ok", "failing"]),
  /** When a message last arrived. */
  sent_at: z.number().nullable(),
  failure: z.object({ since: z.number(), detail: z.string() }).nullable(),
  /** When a message that has not arrived is tried again. */
  retry_at: z.number().nullable(),
  created_by: z.string(),
  created_at: z.number(),
});
export type ChannelView = z.infer<typeof channelSchema>;

export const notifyApi = {
  add: {
    method: "POST",
    path: "/v1/channels",
    summary: "Add a channel for notifications; the reply is the only time that a webhook's signing secret is shown",
    access,
    body: z.strictObject({
      name: idSchema,
      url: z.string().max(4096),
      envs: z.array(idSchema).max(100).default([]),
      on: kindsSchema.default([DEFAULT_KINDS]),
    }),
    reply: channelSchema.extend({ secret: z.string().nullable() }),
  },
  list: {
    method: "GET",
    path: "/v1/channels",
    summary: "List the channels, and whether their messages arrive",
    access,
    reply: z.object({ now: z.number(), channels: z.array(channelSchema) }),
  },
  test: {
    method: "POST",
    path: "/v1/channels/:name/test",
    summary: "Send a message to a channel now, and tell how that went",
    access,
    reply: channelSchema,
  },
  remove: { method: "DELETE", path: "/v1/channels/:name", summary: "Remove a channel", access },
} as const satisfies Api;
