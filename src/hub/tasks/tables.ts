import { sql } from "kysely";
import { type Migrations, primary, required } from "../store/migrate.ts";

export interface TaskTables {
  /** The tasks whose callers are connected. What a task asks for is never stored: it goes through its stream. */
  tasks: {
    id: string;
    node_id: string;
    /** `direct`: the node dialled the caller's hub. `relayed`: it dialled another. */
    state: "waiting" | "direct" | "relayed";
    take_by: number;
    /** After this, a row is left over from a hub that died. */
    ends_at: number;
    /** JSON: the paths of the secrets that its node may read meanwhile. */
    lent: string | null;
  };
  /** The `once` of each task of the last day that had one. */
  task_keys: { key: string; node_id: string; at: number };
}

/** Only on PostgreSQL. */
export type RelayTables = {
  task_frames: { task_id: string; reader: string; seq: number; seal: Uint8Array; data: Uint8Array };
};

export const taskMigrations: Migrations = {
  async "tasks-1"(db, { dialect }) {
    await db.schema
      .createTable("tasks")
      .addColumn("id", "text", primary)
      .addColumn("node_id", "text", required)
      .addColumn("state", "text", required)
      .addColumn("take_by", "bigint", required)
      .addColumn("ends_at", "bigint", required)
      .execute();
    if (dialect !== "postgres") return;
    // Unlogged, so that a dump which passes through reaches neither the write-ahead log nor a replica.
    await sql`create unlogged table task_frames (
      task_id text, reader text, seq bigint, seal bytea not null, data bytea not null,
      primary key (task_id, reader, seq)
    )`.execute(db);
    await sql`alter table task_frames alter column data set storage external`.execute(db);
  },
};

export const loanMigrations: Migrations = {
  async "loans-1"(db) {
    await db.schema.alterTable("tasks").addColumn("lent", "text").execute();
  },
};

export const taskKeyMigrations: Migrations = {
  async "task-keys-1"(db) {
    await db.schema
      .createTable("task_keys")
      .addColumn("key", "text", required)
      .addColumn("node_id", "text", required)
      .addColumn("at", "bigint", required)
      .addPrimaryKeyConstraint("task_keys_key", ["key", "node_id"])
      .execute();
    await db.schema.createIndex("task_keys_by_time").on("task_keys").column("at").execute();
  },
};
