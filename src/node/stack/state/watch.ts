// What the journal keeps of the release that runs, to judge it for as long as it does.
import { z } from "zod";

export const releaseIdSchema = z.string().regex(/^[\w-]+$/);

/** A release, with the spec that it answers. */
export const assignedSchema = z.object({
  release: releaseIdSchema,
  sha: z.string(),
  generation: z.number().nullable(),
  origin: z.enum(["hub", "local"]),
  /** The key of that spec's revision. */
  order: z.string().optional(),
});

/** A container's latest run, as it was last seen. */
const runSchema = z.object({ started_at: z.number(), restarts: z.number(), ended_at: z.number().optional() });
export type SeenRun = z.infer<typeof runSchema>;

/** The end of a run that nobody asked for. */
const exitSchema = z.object({
  service: z.string(),
  at: z.number(),
  /** `null` when the engine had started it again and forgotten the event. */
  code: z.number().nullable(),
  oom: z.boolean().optional(),
  /** What it depends on was ill or had just started, or the engine had. So it says nothing of the release. */
  excused: z.boolean().optional(),
});
export type Exit = z.infer<typeof exitSchema>;

/** A check under `verify` that a container has failed for longer than a blip. */
const failedCheckSchema = z.object({
  container: z.string(),
  /** Its place in `verify`. */
  check: z.number(),
  since: z.number(),
  kind: z.enum(["status", "silence", "unasked"]),
  reason: z.string(),
});
export type FailedCheck = z.infer<typeof failedCheckSchema>;

/** How the current release came to run. */
const deploySchema = z.object({
  /** When it ended. */
  at: z.number(),
  /** The services that got new containers, and those that it ran to their end. */
  changed: z.array(z.string()),
  /** A service with data whose image it changed. */
  new_image: z.string().optional(),
  /** What a crash loop goes back to, or else why there is nothing. */
  back: z.union([assignedSchema, z.enum(["first", "return", "lockstep"])]),
  /** It only brought rotated secrets. These are the journal's entries for them, should they have to go again. */
  rotation: z.object({ failed: z.string().nullable(), pending: z.array(z.string()) }).optional(),
});
export type WatchedDeploy = z.infer<typeof deploySchema>;

export const watchSchema = z.object({
  /** By container id. */
  runs: z.record(z.string(), runSchema),
  exits: z.array(exitSchema),
  failed_checks: z.array(failedCheckSchema),
  deploy: deploySchema.optional(),
  /** What the release's containers were made from, when its deploy ended: Compose's hash of the service, and the image. */
  own: z.object({ release: releaseIdSchema, definitions: z.array(z.string()) }).optional(),
});
export type Watch = z.infer<typeof watchSchema>;

export const NOTHING_WATCHED: Watch = { runs: {}, exits: [], failed_checks: [] };
