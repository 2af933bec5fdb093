import { join } from "node:path";
import { z } from "zod";
import { type Failure, isFailure, toFailure } from "../../core/failure.ts";
import { peekStored, readStored, writeStored } from "../../platform/stored-file.ts";
import { reportSchema, type UpgradeStatus, usageSchema } from "../../protocol/checkin.ts";
import { nodeSpecSchema } from "../../protocol/spec.ts";
import type { Node } from "../stack/node.ts";
import type { Spec } from "../stack/spec.ts";

const totalsSchema = z.object({
  stack: z.string(),
  applied: z.number(),
  failed: z.number(),
  rollbacks: z.number(),
  heals: z.number(),
  deploy_ms: z.number(),
  last_deploy_ms: z.number(),
  /** The sha and generation that were last counted, so that a refusal counts once. */
  last_order: z.string(),
  /** The release whose illness has been reported, until it is healthy again. */
  ill: z.string().optional(),
});
export type Totals = z.infer<typeof totalsSchema>;

/** The hub is told the status in it. */
export interface UpgradeProgress extends UpgradeStatus {
  /** The new version's folder, once that is whole. */
  readonly folder?: string | undefined;
  /** Downloads that have failed, and when the last one did. */
  readonly missed?: { readonly count: number; readonly at: number } | undefined;
}

const stateSchema = z.object({
  last_checkin_ms: z.number().optional(),
  /** The hub's `Retry-After`. With its start, so that a clock that is set back does not prolong it. */
  quiet: z.object({ from_ms: z.number(), until_ms: z.number() }).optional(),
  /** Reports that the hub has not taken yet, oldest first. */
  outbox: z.array(z.object({ report: reportSchema, tries: z.number(), kept_ms: z.number().optional() })),
  last_report: z.number().optional(),
  engine: z
    .object({
      version: z.string(),
      root: z.string(),
      other_roots: z.array(z.string()).optional(),
      asked_ms: z.number(),
      boot_id: z.string(),
    })
    .optional(),
  compose: z.object({ version: z.string(), asked_ms: z.number(), context: z.string() }).optional(),
  /** As the hub was last told it, and when that changed. */
  usage: z.object({ figures: usageSchema(), at_ms: z.number() }).optional().catch(undefined),
  /** What this host's own channels have been told. Only notify.ts reads it. */
  notify: z.unknown().optional(),
  totals: z.array(totalsSchema),
  /** From the hub's last reply. The next one replaces them, so a version that cannot read them does without. */
  specs: z.array(nodeSpecSchema).optional().catch(undefined),
  /** The stacks whose uptime a server without specs has asked for. */
  baking: z.array(z.string()).optional(),
  /** Only while the hub asks for an upgrade, or has yet to hear how one ended. */
  upgrade: z
    .custom<UpgradeProgress>((value) => typeof Object(value).id === "string")
    .optional()
    .catch(undefined),
});
export type AgentState = z.infer<typeof stateSchema>;

export const AGENT_STATE = { version: 1, schema: stateSchema };

/** The node's own `state.json`. Only the holder of the agent lock opens it. */
export interface Memory {
  readonly state: AgentState;
  /** Why the agent starts without what it knew. It can work on, for each stack keeps its own state. */
  readonly loadFailure: Failure | undefined;
  /** Gives the failure in place of throwing it: a full disk must not keep a node from checking in. */
  save(): Promise<Failure | undefined>;
}

export async function openMemory({ disk, stateDir }: Node): Promise<Memory> {
  const path = join(stateDir, "state.json");
  const loaded = await readStored(disk, path, AGENT_STATE).catch(toFailure);
  if (isFailure(loaded) && loaded.code === "STATE_TOO_NEW") throw loaded;
  const loadFailure = isFailure(loaded) ? loaded : undefined;
  const state: AgentState = !loaded || isFailure(loaded) ? { outbox: [], totals: [] } : loaded;
  // A file that could be neither read nor set aside must not be overwritten either.
  const blocked = loadFailure?.code === "STATE_DAMAGED" ? undefined : loadFailure;
  let stored = JSON.stringify(state);
  let saving = Promise.resolve(blocked);

  async function write(): Promise<undefined> {
    const text = JSON.stringify(state);
    if (text !== stored) await writeStored(disk, path, AGENT_STATE, state);
    stored = text;
  }

  return {
    state,
    loadFailure,
    save() {
      if (!blocked) saving = saving.then(write).catch(toFailure);
      return saving;
    },
  };
}

/** What the hub last wanted, of one stack or of all. */
export function storedSpecs(state: AgentState | undefined, name?: string): Spec[] {
  const specs = state?.specs?.filter(({ stack }) => stack === (name ?? stack)) ?? [];
  return specs.map((spec) => ({ ...spec, origin: "hub", fresh: false }));
}

/** For commands that run beside the agent. */
export function peekAgentState({ disk, stateDir }: Pick<Node, "disk" | "stateDir">): Promise<AgentState | undefined> {
  return peekStored(disk, join(stateDir, "state.json"), AGENT_STATE);
}
