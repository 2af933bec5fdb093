import { z } from "zod";
import { EVENT_KINDS } from "./events.ts";

export const CHANNEL_TYPES = ["webhook", "slack", "discord", "ntfy", "telegram", "mail"] as const;
export type ChannelType = (typeof CHANNEL_TYPES)[number];

/** Stands for the usual kinds in a channel's list of them. */
export const DEFAULT_KINDS = "default";

export const kindsSchema = z
  .array(
    z.string().refine((kind) => kind === DEFAULT_KINDS || Object.hasOwn(EVENT_KINDS, kind), {
      error: "give `default`, or a kind that `tugd events` shows, such as stack.failed",
    }),
  )
  .min(1)
  .max(200);

/** As df counts: full means that only root can still write. */
export const DISK_FULL_PERCENT = 90;
/** Lower, so that a disk at the limit does not come and go. */
export const DISK_FREED_PERCENT = 85;
