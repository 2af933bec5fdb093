import { type Migrations, primary, required } from "../store/migrate.ts";

export interface PlacementTables {
  placement_ledgers: {
    env_id: string;
    /** JSON `PlacementState`, and its SHA-256. */
    ledger: string;
    digest: string;
    /** A move is under way. */
    moving: number;
  };
  /** Nodes that were added with `--placement`. No token that can act as a node is kept. */
  placement_nodes: {
    node_id: string;
    env_id: string;
    address: string | null;
    /** It has been put in the plan at that address. An operator who takes it out again has the last word. */
    listed: number;
    /** The host that speaks as this node. */
    host_id: string | null;
    token_hash: string | null;
    inspection_token: string | null;
    /** From the last `node add`. They replace the two above once the node has used them. */
    next_token_hash: string | null;
    next_inspection_token: string | null;
  };
  /** Questions to nodes behind NAT, whose long polls any hub may hold. They last for one inspection. */
  placement_questions: {
    nonce: string;
    inspection: string;
    node_id: string;
    service: string;
    asked_at: number;
    /** JSON `Answer`. */
    answer: string | null;
  };
}

export const placementMigrations: Migrations = {
  async "placement-1"(db) {
    await db.schema
      .createTable("placement_ledgers")
      .addColumn("env_id", "text", primary)
      .addColumn("ledger", "text", required)
      .addColumn("digest", "text", required)
      .addColumn("moving", "integer", required)
      .execute();
    await db.schema
      .createTable("placement_nodes")
      .addColumn("node_id", "text", primary)
      .addColumn("env_id", "text", required)
      .addColumn("address", "text")
      .addColumn("listed", "integer", required)
      .addColumn("host_id", "text")
      .addColumn("token_hash", "text")
      .addColumn("inspection_token", "text")
      .addColumn("next_token_hash", "text")
      .addColumn("next_inspection_token", "text")
      .execute();
    await db.schema
      .createTable("placement_questions")
      .addColumn("nonce", "text", primary)
      .addColumn("inspection", "text", required)
      .addColumn("node_id", "text", required)
      .addColumn("service", "text", required)
      .addColumn("asked_at", "bigint", required)
      .addColumn("answer", "text")
      .execute();
    const indexes = [
      ["placement_nodes", "token_hash"],
      ["placement_nodes", "next_token_hash"],
      ["placement_questions", "node_id"],
    ] as const;
    for (const [table, column] of indexes) {
      await db.schema.createIndex(`${table}_by_${column}`).on(table).column(column).execute();
    }
  },
};
