import { z } from "zod";
import { type FailureCode, isFailureCode } from "../../../core/failures/table.ts";
import type { StoredFormat } from "../../../platform/stored-file.ts";
import { nodeSpecSchema } from "../../../protocol/spec.ts";
import { dataMountSchema, lossesSchema, NO_LOSSES, sightingSchema } from "./data-notes.ts";
import { tagsSeenSchema } from "./image-record.ts";
import { moveRecordSchema, staleSchema } from "./move.ts";
import { runRecordSchema } from "./runs.ts";
import { frozenSchema, incomingSchema, restoringSchema, snapshotSchema } from "./snapshots.ts";
import { addressesSchema, sealSchema, swapSchema } from "./swaps.ts";
import { assignedSchema, NOTHING_WATCHED, releaseIdSchema, watchSchema } from "./watch.ts";

export type { DataMount } from "./data-notes.ts";
export { releaseIdSchema };

export type Assigned = z.infer<typeof assignedSchema>;

const storedFailureSchema = z
  .object({
    code: z.string(),
    // tugd 0.1 ended it with a claim that does not stay true.
    fact: z.string().transform((fact) => fact.replace(/ and now runs\.$/, ".")),
    remedy: z.string().optional(),
    unreachable: z.boolean().optional(),
    container_logs: z.string().default(""),
    step: z.string().optional(),
  })
  // Another version may have written it, and codes come and go without a new format.
  .transform(({ code, ...rest }): typeof rest & { code: FailureCode } =>
    isFailureCode(code) ? { code, ...rest } : { ...rest, code: "FAILURE_UNKNOWN", fact: `${code}: ${rest.fact}` },
  );
export type StoredFailure = z.infer<typeof storedFailureSchema>;

/** Written before each step, so that the next holder of the lock can finish or undo the work. */
const deployIntentSchema = assignedSchema.extend({
  kind: z.literal("deploy"),
  step: z.enum(["jobs", "switch", "restore"]),
  started_at: z.number(),
  /** The key under which its failure is remembered: see `attempt`. */
  order: z.string(),
  /** It may go on only with a fresh confirmation from its rollout. */
  gated: z.boolean(),
  /** It only brings rotated secrets to the release that runs. */
  rotation: z.boolean().optional(),
  /** The containers of the release before that were running and may be one-shots. */
  earlier: z.array(z.string()).optional(),
  /** The jobs and one-shots that had run for this bundle, and run again because their tags have moved. */
  again: z.array(z.string()).optional(),
  /** For a rollback, which takes no rotated secrets along: the variables that go on waiting for a refresh. */
  pending: z.array(z.string()).optional(),
  /** No other node runs the stack, so its published ports may be held back. */
  only_node: z.boolean().optional(),
  /** The job whose container is this deploy's. */
  job: z.string().optional(),
  data: incomingSchema.optional(),
  /** The id of the snapshot from just before it. */
  snapshot: z.string().optional(),
  /** The stack was sealed before that snapshot, so a failure may restore it. */
  sealed: z.boolean().optional(),
  /** In the step `restore`: what to go back to, and why. */
  restore: z
    .object({
      release: releaseIdSchema,
      failure: storedFailureSchema,
      /** The data is to go back too. If it does, this is the failure to tell. */
      data: z.object({ snapshot: z.string(), key: z.string(), failure: storedFailureSchema }).optional(),
    })
    .optional(),
});
export type DeployIntent = z.infer<typeof deployIntentSchema>;

const downIntentSchema = z.object({ kind: z.literal("down"), purge: z.boolean(), generation: z.number().nullable() });

/** A wait that is measured from `at`, so that a clock set back cannot stretch it. */
const waitSchema = z.object({ at: z.number(), wait_ms: z.number() });
export type Wait = z.infer<typeof waitSchema>;

const journalSchema = z.object({
  /** What `current` points to, once its deploy has ended. It was healthy only if `healthy` lists it. */
  current: assignedSchema.nullable().default(null),
  /** The retained releases that became healthy, oldest first. */
  healthy: z.array(z.object({ release: releaseIdSchema, sha: z.string() })).default([]),
  /** Every sha that became healthy, oldest first. */
  history: z.array(z.string()).default([]),
  /** The last sha applied for the hub, which may bring it back after a local `apply`. */
  hub_sha: z.string().nullable().default(null),
  intent: z.discriminatedUnion("kind", [deployIntentSchema, downIntentSchema]).nullable().default(null),
  /** The last attempt, if it failed or has to wait. Its `sha` is empty for a `down`. */
  attempt: waitSchema
    .extend({
      order: z.string(),
      sha: z.string(),
      tries: z.number(),
      same_code: z.number(),
      generation: z.number().nullish(),
      failure: storedFailureSchema,
    })
    .nullable()
    .default(null),
  /** Staged and pulled, and waiting for its rollout's clearance. */
  held: assignedSchema.nullable().default(null),
  /** By release: the one of the same bundle that ran before a publish moved its tags. A rollback goes there first. */
  images_before: z.record(z.string(), releaseIdSchema).default({}),
  tags_seen: tagsSeenSchema.optional(),
  /** A `tugd apply` that had to wait, and that ticks try again. Its secrets are in a file of their own. */
  local_spec: nodeSpecSchema
    .extend({ unpacked: z.array(z.object({ path: z.string(), place: z.string() })) })
    .optional(),
  /** The last `down`, until something is applied again. */
  down: z.object({ generation: z.number().nullable(), purged: z.boolean() }).nullable().default(null),
  /** The generation of the hub's last `down`, which outlasts that. */
  hub_down: z.number().optional(),
  /** By sha: the jobs and one-shots that have run to their end. */
  finished: z.record(z.string(), z.array(z.string())).default({}),
  /** By sha: those of `finished` that ended after their deploy, and may be servers after all. */
  ended: z.record(z.string(), z.array(z.string())).default({}),
  /**
   * The containers that were asked to stop; the engine soon forgets it. `run` is a container's id and start time, and
   * `engine` the engine's start time. `ours` is a stop of tugd's own, or one that an operator has overruled.
   */
  stops: z.array(z.object({ run: z.string(), engine: z.number().nullable(), ours: z.boolean() })).default([]),
  /** The runs in which tugd saw a health check pass before the engine had tried it. */
  passed: z.array(z.string()).default([]),
  /** The services whose `post_start` hooks have not ended well, each with the runs that are clear of that. */
  hooks_due: z.record(z.string(), z.array(z.string())).default({}),
  watch: watchSchema.default(NOTHING_WATCHED),
  /** By service: the swap or hold that is under way. */
  swaps: z.record(z.string(), swapSchema).default({}),
  /** Where the last deploy could not swap or hold for a reason of the host's. */
  swap_notes: z.array(z.string()).default([]),
  seal: sealSchema.optional(),
  addresses: addressesSchema.default({}),
  /** Where containers were last seen to keep their data. It outlives them. */
  mounts: z.array(dataMountSchema).default([]),
  /** What those places held. `null` until the first look, as in a journal that tugd 0.1 wrote. */
  sightings: z.array(sightingSchema).nullable().default(null),
  /** The bundle's files among the data that have been changed on this node. */
  edited: z.array(z.string()).default([]),
  losses: lossesSchema.default(NO_LOSSES),
  /** Anonymous volumes that lost their container, and are attached by name since. */
  reattached: z.array(dataMountSchema).default([]),
  /** The anonymous volumes of services with several replicas: one list for each replica that there ever was. */
  replicas: z.array(z.array(dataMountSchema)).default([]),
  /** Every bundle path that was ever mounted from the data. A link beneath one may be a container's. */
  data_roots: z.array(z.string()).default([]),
  /** Oldest first. */
  snapshots: z.array(snapshotSchema).optional(),
  /** Why the last deploy had no snapshot, or could not restore it by itself. */
  snapshot_note: z.string().optional(),
  /** Folders that hold no whole copy of the data, because it is being made or removed. */
  scrap: z.array(z.string()).optional(),
  /** The containers that tugd has frozen for a copy, or is about to. */
  frozen: frozenSchema.optional(),
  /** The holder of the lock is stopping or starting containers, because a person asked for that. */
  by_hand: z.boolean().optional(),
  restoring: restoringSchema.optional(),
  /** The latest requests to replace the data that were carried out, so that none is carried out twice. */
  data_keys: z.array(z.string()).optional(),
  /** Its part in the move that is under way, or in its last. */
  move: moveRecordSchema.optional(),
  stale: staleSchema.optional(),
  /** By schedule, and for the backup and its proof. */
  runs: z.record(z.string(), runRecordSchema).optional(),
  /** By kind and name: a hash of the definition from which a network or volume was made. */
  definitions: z.record(z.string(), z.string()).default({}),
  /** By service: when it was repaired lately, and how long to wait after the last time. */
  repairs: z.record(z.string(), z.array(waitSchema)).default({}),
  rotation: z
    .object({
      checked_at: z.number(),
      pending: z.array(z.string()),
      failed: z.string().nullable(),
      /** The generation of the last `tugd refresh` whose secrets went to the running release, its spec having failed. */
      refreshed: z.number().optional(),
    })
    .default({ checked_at: 0, pending: [], failed: null }),
  /** Writable bundle paths whose data stays in the folder that an adopted project had. */
  adopted_data: z.record(z.string(), z.string()).default({}),
  /** The same for paths that it only read. They count where a bundle lacks them, as with ignored certificates. */
  adopted_inputs: z.record(z.string(), z.string()).default({}),
  /** When the oldest adopted container was created. What was written there since may be live data. */
  adopted_since: z.number().default(0),
  /** Adopted containers that Compose did not create. The first deploy replaces them. */
  foreign: z.array(z.object({ id: z.string(), service: z.string() })).default([]),
  /** Hashes of what the latest prepared release has outside the stack: volumes, networks, tags. */
  shared: z.array(z.string()).default([]),
  /** Handed back: tugd no longer touches it. */
  released: z.boolean().default(false),
});

/** All that a node remembers of one stack. It changes only under the stack lock, and holds no secret. */
export type Journal = z.infer<typeof journalSchema>;

export const JOURNAL: StoredFormat<Journal> = { version: 1, schema: journalSchema };

export function emptyJournal(): Journal {
  return journalSchema.parse({});
}

export function wasHealthy(journal: Journal, release: string | undefined): boolean {
  return journal.healthy.some((entry) => entry.release === release);
}

/** What runs and has proved itself. A release that failed and stays for inspection is not that. */
export function appliedRelease(journal: Journal): Assigned | null {
  return wasHealthy(journal, journal.current?.release) ? journal.current : null;
}

export function remainingMs({ at, wait_ms }: Wait, now: number): number {
  return now < at ? 0 : Math.max(0, at + wait_ms - now);
}
