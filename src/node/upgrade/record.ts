// What the two versions of a trial tell each other. Each file has one writer at a time, and both versions read it.
import { join } from "node:path";
import { z } from "zod";
import { isFailure } from "../../core/failure.ts";
import type { Disk } from "../../platform/disk.ts";
import { peekStored, type StoredFormat, writeStored } from "../../platform/stored-file.ts";

export interface Place {
  readonly disk: Disk;
  readonly stateDir: string;
}

/** By stack: how a version found it in its last pass. `fault` is the code of a failure that is tugd's own. */
const standingsSchema = z.record(z.string(), z.object({ healthy: z.boolean(), fault: z.string().optional() }));
export type Standings = z.infer<typeof standingsSchema>;

/** `folder` is its name in `versions/`. */
const versionSchema = z.object({ version: z.string(), folder: z.string().regex(/^\w[\w.+-]*$/) });

const trialSchema = z.object({
  /** The rollout's. */
  id: z.string(),
  from: versionSchema,
  to: versionSchema.extend({ build: z.string() }),
  mode: z.enum(["daemon", "timer"]),
  boot_id: z.string(),
  deadline_ms: z.number(),
  steady_ms: z.number(),
  /** As the old version left them. */
  stacks: standingsSchema,
  /** By a pattern of paths in the state folder: the newest format that the old version reads. */
  formats: z.record(z.string(), z.number()),
  /** The judge may have changed something. */
  begun: z.boolean().optional(),
  /** `void` is no verdict: it goes back, and may be tried again. */
  verdict: z.object({ kind: z.enum(["passed", "failed", "void"]), reason: z.string() }).optional(),
});
export type Trial = z.infer<typeof trialSchema>;
export type Verdict = NonNullable<Trial["verdict"]>;

const recordSchema = z.object({
  /** The builds that have failed a trial here, oldest first. */
  failed: z.array(z.string()),
  /** Until all is cleared up. The agent writes it, and from then on only whoever holds the judge's lock. */
  trial: trialSchema.optional(),
  /** Of the last trial, once the link is where it stays. */
  outcome: z
    .object({
      id: z.string(),
      state: z.enum(["succeeded", "failed", "waiting"]),
      code: z.string().optional(),
      detail: z.string(),
    })
    .optional(),
});
export type UpgradeRecord = z.infer<typeof recordSchema>;
export const UPGRADE: StoredFormat<UpgradeRecord> = { version: 1, schema: recordSchema };

const proofSchema = z.object({
  pid: z.number(),
  /** Differs each time, which shows that the process still works. */
  beat: z.number(),
  checked_in: z.boolean(),
  /** Why its last check-in failed. */
  trouble: z.string().optional(),
  /** Absent until it has been over all of them. */
  stacks: standingsSchema.optional(),
});
/** What the version on trial says of itself. */
export type Proof = z.infer<typeof proofSchema>;
export const PROOF: StoredFormat<Proof> = { version: 1, schema: proofSchema };

const recordFile = ({ stateDir }: Place): string => join(stateDir, "upgrade.json");
export const proofFile = ({ stateDir }: Place): string => join(stateDir, "upgrade-proof.json");
export const judgeLock = ({ stateDir }: Place): string => join(stateDir, "upgrade.lock");

/** A damaged one counts as none, and is replaced by the next trial's. */
export async function readRecord(place: Place): Promise<UpgradeRecord> {
  const record = await peekStored(place.disk, recordFile(place), UPGRADE).catch((error: unknown) => {
    if (!isFailure(error, "STATE_DAMAGED")) throw error;
  });
  return record ?? { failed: [] };
}

export function writeRecord(place: Place, record: UpgradeRecord): Promise<void> {
  return writeStored(place.disk, recordFile(place), UPGRADE, record);
}

export function readProof(place: Place): Promise<Proof | undefined> {
  return peekStored(place.disk, proofFile(place), PROOF).catch(() => undefined);
}

export function writeProof(place: Place, proof: Proof): Promise<void> {
  return writeStored(place.disk, proofFile(place), PROOF, proof);
}
