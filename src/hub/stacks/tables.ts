import type { Generated, Selectable } from "kysely";
import type { ChangeKind } from "../../protocol/operator.ts";

export interface TenancyTables {
  environments: { env_id: string; production: number; created_at: number };
  /** A node's id is unique in the hub, not just in its environment. */
  nodes: {
    node_id: string;
    env_id: string;
    /** JSON object. */
    labels: string;
    created_at: number;
    /** Its first check-in. */
    enrolled_at: number | null;
    revoked_at: number | null;
    /** When the event log said that it is offline, until it is back. */
    offline_at: number | null;
    boot_id: string | null;
    agent_version: string | null;
    /** JSON: the check-in's `host`, less `free_bytes`. */
    host: string | null;
    /** Tells a check-in that brings nothing new. */
    checkin_hash: string | null;
  };
  /** Written in batches, so a few seconds behind. */
  presence: { node_id: string; seen_at: number; free_bytes: number | null };

  bundles: {
    env_id: string;
    sha: string;
    stack: string;
    /** JSON: `bundle.json`. */
    manifest: string;
    signed: number;
    archive_id: string;
    size_bytes: number;
    uploaded_at: number;
  };
  /** `data` is encrypted, and `seal` has its nonce and tag. */
  bundle_chunks: { archive_id: string; seq: number; written_at: number; seal: Uint8Array; data: Uint8Array };

  /** `generation` is the last that was given out. */
  stacks: { env_id: string; stack: string; generation: number; frozen: number };
  /** One row: where a new stack begins. A restore raises it, for the lost hub may have had a stack of that name. */
  first_generation: { generation: number };
  /** What a node gets when it joins with, or comes to have, these `labels` (canonical JSON; `{}` is every node). */
  targets: { env_id: string; stack: string; labels: string; sha: string; generation: number; allow_rollback: number };
  /** An empty `stack` or `node_id` stands for all. */
  vars: { env_id: string; stack: string; node_id: string; name: string; value: string };
  /** What each node should run. Only `assign` writes it. */
  assignments: {
    node_id: string;
    stack: string;
    env_id: string;
    action: "apply" | "down";
    sha: string | null;
    generation: number;
    /** JSON: the values of the manifest's `vars` for this node. */
    vars: string;
    allow_rollback: number;
    /** One of `VOLUMES`. */
    purge_volumes: number;
    /** One of `RETAINED`. */
    retained: number;
    release_id: string | null;
    /** The generation of the publish that it comes from; 0 for none, and null if it is from before this was kept. */
    published: number | null;
    /** That publish had `--pull`. */
    pull: number | null;
    assigned_at: number;
    /** JSON: the bundles that were assigned before, and that the node may still run. */
    earlier_shas: Generated<string>;
  };
  /** A stack's history: one row for each generation. */
  changes: {
    env_id: string;
    stack: string;
    generation: number;
    kind: ChangeKind;
    /** null for `down`, and when the nodes got different bundles. */
    sha: string | null;
    actor: string;
    node_count: number;
    at: number;
  };

  /** The shas that were healthy on a node, or were withdrawn from it first. The highest `position` is the latest. */
  applied_releases: {
    node_id: string;
    stack: string;
    sha: string;
    env_id: string;
    release_id: string | null;
    position: number;
    /** A rollback or a stopped rollout took the node back from it, so a further rollback does not return to it. */
    withdrawn: number;
  };
}

export type NodeRow = Selectable<TenancyTables["nodes"]>;
export type AssignmentRow = Selectable<TenancyTables["assignments"]>;

/** What a `down` does to a stack's data. One that no operator asked for keeps it, even on a node that is set to purge. */
export const VOLUMES = { keep: -1, asNodeIsSet: 0, purge: 1 } as const;

/**
 * Whether an assignment takes its node back: to the release that it `kept`, but with the secret values that run now;
 * to that release `whole`, as after a failure that those values may have caused; or to that bundle, rendered `anew`.
 */
export const RETAINED = { no: 0, kept: 1, anew: 2, whole: 3 } as const;
