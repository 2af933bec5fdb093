import type { ChangeKind } from "../../protocol/operator.ts";
import type { Migrations } from "../store/migrate.ts";
import type { StoredSpec } from "./desired.ts";

/** A `StoredSpec`, with its structures as JSON. */
export interface SpecRow
  extends Pick<StoredSpec, "generation" | "revision" | "sha" | "vars" | "issued" | "named" | "hold"> {
  node_id: string;
  stack: string;
  env_id: string;
  action: "apply" | "down";
  terms: string;
  past: string;
  earlier_shas: string;
  assigned_at: number;
}

export interface SpecTables {
  /** Only `reconcile` writes this table and `node_specs`. */
  stacks: {
    env_id: string;
    stack: string;
    /** The last that was given out. */
    generation: number;
    /** JSON `StackSpec`, less `frozen`. */
    spec: string;
    frozen: number;
    several_nodes: number;
    /** Its move waits for the hub to take it further. */
    moving: number;
  };
  /** Each node's spec of each stack. */
  node_specs: SpecRow;
  /** `body` is the rest of the `Revision`, as JSON. Never updated. */
  revisions: { env_id: string; stack: string; id: number; sha: string; body: string };
  /** One row: where a new stack begins. A restore raises it, for the lost hub may have had a stack of that name. */
  first_generation: { generation: number };
  /** The values that the next revision takes, as `VarValue` describes them. With `unset` the value is null. */
  vars: { env_id: string; stack: string; node_id: string; name: string; value: string; kept: number; unset: number };
  /** A stack's history: one row for each generation. */
  changes: {
    env_id: string;
    stack: string;
    generation: number;
    kind: ChangeKind;
    /** null for `down`, and when the nodes got different bundles. */
    sha: string | null;
    /** JSON: the `Commit` of that bundle's revision. */
    git_commit: string | null;
    /** The newest that it gave out. null for `down`, and for a change by 0.1.0. */
    revision: number | null;
    actor: string;
    node_count: number;
    at: number;
  };
}

export const moveMigrations: Migrations = {
  async "moves-1"(db) {
    await db.schema
      .alterTable("stacks")
      .addColumn("moving", "integer", (column) => column.notNull().defaultTo(0))
      .execute();
  },
};

export const windowMigrations: Migrations = {
  async "windows-1"(db) {
    await db.schema.alterTable("environments").addColumn("change_window", "text").execute();
  },
};

export const commitMigrations: Migrations = {
  async "commits-1"(db) {
    await db.schema.alterTable("changes").addColumn("git_commit", "text").execute();
  },
};

export const historyMigrations: Migrations = {
  async "history-1"(db) {
    await db.schema.alterTable("changes").addColumn("revision", "bigint").execute();
  },
};
