import { z } from "zod";

// The part of a stack's journal that says where its data is, and what was there.

export const dataMountSchema = z.object({
  service: z.string(),
  target: z.string(),
  kind: z.enum(["folder", "volume", "anonymous"]),
  /** A path on the host, or a volume's name. */
  source: z.string(),
});
export type DataMount = z.infer<typeof dataMountSchema>;

/** What a volume or a folder was last seen to hold. When its data goes missing, this stays as it was. */
export const sightingSchema = z.object({
  source: z.string(),
  /** `unseen`: tugd cannot look into it. `remote`: nor that, and its files outlive the volume, as on a share. */
  content: z.enum(["data", "empty", "unseen", "remote"]),
  /** Tells it from a later one of the same name. Two can be compared if they agree up to the colon. */
  identity: z.string(),
  /** Where its files are on the host. */
  path: z.string().optional(),
  /** One written file, from `path`. While that is there, nothing else needs a look. */
  witness: z.string().optional(),
  /** Where the disk that holds a folder is mounted. */
  disk: z.string().optional(),
  /** That disk is on the network, where a look can hang. */
  networked: z.boolean().optional(),
  /** The boot in which it was seen, for a folder that the host clears when it boots. */
  boot: z.string().optional(),
  /** Its service has been seen to empty it. */
  scratch: z.boolean().optional(),
  /** The identity of an empty successor on which a container was started behind tugd's back. */
  successor: z.string().optional(),
});
export type Sighting = z.infer<typeof sightingSchema>;

/** Data that a service would start without. */
export const lossSchema = z.object({
  /** Where it had the data. */
  mount: dataMountSchema,
  /** `missing`: it is no longer there. `left`: it is, and the release would not give it to the service. */
  kind: z.enum(["missing", "left"]),
  fact: z.string(),
  /** How to keep the data. */
  remedy: z.string(),
});
export type Loss = z.infer<typeof lossSchema>;

export const lossesSchema = z.object({
  /** When these last changed, so that a yes to an earlier loss is none to the same loss again. */
  since: z.number(),
  /** For which the last deploy was refused. */
  deploy: z.array(lossSchema),
  /** For which services of the current release are not started. */
  start: z.array(lossSchema),
  /** What the next deploy may leave behind. */
  accepted: z.array(dataMountSchema),
});
export type Losses = z.infer<typeof lossesSchema>;

export const NO_LOSSES: Losses = { since: 0, deploy: [], start: [], accepted: [] };
