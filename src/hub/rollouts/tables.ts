import type { Commit } from "../../protocol/commit.ts";
import type { Stage } from "../../protocol/rollouts/member.ts";
import type { RolloutOutcome } from "../../protocol/rollouts/operator.ts";
import type { SignedPackage } from "../../protocol/upgrade.ts";
import { type Migrations, primary, required } from "../store/migrate.ts";
import type { Db } from "../store/transaction.ts";

export interface RolloutRow {
  id: string;
  env_id: string;
  stack: string;
  kind: "waves" | "lockstep";
  /** null for a refresh or a change of vars. */
  sha: string | null;
  /** The stack's generation when it began; every spec that it gives has this one or a later one. */
  generation: number;
  actor: string;
  /** JSON `RolloutSettings`. */
  settings: string;
  /** How far it got. A lockstep's mirrors its log, which alone allows a switch. */
  phase: "running" | "committed" | "activating" | "active";
  /** In waves, `attest` asks the updated nodes for a fresh check-in. */
  stage: Stage;
  /** The last wave that has begun, or the present round. */
  step: number;
  /** When the bake began, or the first clearance was given. */
  since: number | null;
  deadline_at: number | null;
  paused_at: number | null;
  detail: string;
  /** Set once it has stopped moving on. It has ended when its nodes are back, too. */
  outcome: RolloutOutcome | null;
  head_sequence: number;
  head_digest: string;
  created_at: number;
  ended_at: number | null;
}

/** A version of the agent. */
export interface Upgrade {
  readonly version: string;
  /** One for each architecture. */
  readonly packages: readonly SignedPackage[];
  readonly retry?: boolean | undefined;
  /** It does not wait for a window. */
  readonly now?: boolean | undefined;
}

export interface RolloutSettings {
  readonly upgrade?: Upgrade;
  /** The command that began it. Before this was kept, one without a `sha` was a refresh. */
  readonly change?: "publish" | "refresh" | "vars";
  readonly commit?: Commit | undefined;
  readonly bake_ms?: number;
  readonly max_failures?: number;
  readonly deadline_ms?: number;
  readonly switch_deadline_ms?: number;
  /** Unless the operator set the deadline: what a member gets on top of the time that its release may take. */
  readonly switch_slack_ms?: number | undefined;
  readonly plan_revision?: number;
}

export interface MemberRow {
  rollout_id: string;
  node_id: string;
  /** Counted from 1; 0 in lockstep. */
  wave: number;
  witness: number;
  /** What it was told to run, and under which generation; null until then, and for a witness. */
  sha: string | null;
  generation: number | null;
  prior_sha: string | null;
  prior_release_id: string | null;
  /** JSON `Earlier`. */
  earlier: string | null;
  /** The generation that sent it back. */
  return_generation: number | null;
  /** The boot and the certified runtime that the present round has. */
  boot_id: string | null;
  runtime_id: string | null;
  /** The log's sequence when it last certified. */
  heard_sequence: number;
  /** In an upgrade: JSON `Told`. */
  upgrade: string | null;
}

export interface RolloutTables {
  /** One row. `beat` rises for as long as `holder` lives. */
  leadership: { id: number; term: number; holder: string | null; beat: number };
  rollouts: RolloutRow;
  rollout_members: MemberRow;
  /** Never updated. */
  rollout_appends: { rollout_id: string; sequence: number; entry: string; digest: string };
}

export const rolloutMigrations: Migrations = {
  async "leadership-1"(db) {
    await db.schema
      .createTable("leadership")
      .addColumn("id", "integer", primary)
      .addColumn("term", "bigint", required)
      .addColumn("holder", "text")
      .addColumn("beat", "bigint", required)
      .execute();
    await (db as unknown as Db).insertInto("leadership").values({ id: 1, term: 0, holder: null, beat: 0 }).execute();
  },

  async "rollouts-1"(db) {
    await db.schema
      .createTable("rollouts")
      .addColumn("id", "text", primary)
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("kind", "text", required)
      .addColumn("sha", "text")
      .addColumn("generation", "bigint", required)
      .addColumn("actor", "text", required)
      .addColumn("settings", "text", required)
      .addColumn("phase", "text", required)
      .addColumn("stage", "text", required)
      .addColumn("step", "integer", required)
      .addColumn("since", "bigint")
      .addColumn("deadline_at", "bigint")
      .addColumn("paused_at", "bigint")
      .addColumn("detail", "text", required)
      .addColumn("outcome", "text")
      .addColumn("head_sequence", "bigint", required)
      .addColumn("head_digest", "text", required)
      .addColumn("created_at", "bigint", required)
      .addColumn("ended_at", "bigint")
      .execute();
    await db.schema.createIndex("rollouts_by_stack").on("rollouts").columns(["env_id", "stack"]).execute();
    await db.schema.createIndex("rollouts_by_end").on("rollouts").columns(["ended_at"]).execute();
    await db.schema
      .createTable("rollout_members")
      .addColumn("rollout_id", "text", required)
      .addColumn("node_id", "text", required)
      .addColumn("wave", "integer", required)
      .addColumn("witness", "integer", required)
      .addColumn("sha", "text")
      .addColumn("generation", "bigint")
      .addColumn("prior_sha", "text")
      .addColumn("prior_release_id", "text")
      .addColumn("earlier", "text")
      .addColumn("return_generation", "bigint")
      .addColumn("boot_id", "text")
      .addColumn("runtime_id", "text")
      .addColumn("heard_sequence", "bigint", required)
      .addPrimaryKeyConstraint("rollout_members_key", ["rollout_id", "node_id"])
      .execute();
    await db.schema
      .createTable("rollout_appends")
      .addColumn("rollout_id", "text", required)
      .addColumn("sequence", "bigint", required)
      .addColumn("entry", "text", required)
      .addColumn("digest", "text", required)
      .addPrimaryKeyConstraint("rollout_appends_key", ["rollout_id", "sequence"])
      .execute();
  },
};
