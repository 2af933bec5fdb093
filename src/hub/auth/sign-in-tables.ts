import type { Role } from "../../protocol/operator.ts";
import type { SignInClient, Whom } from "../../protocol/sign-in.ts";
import { type Migrations, primary, required } from "../store/migrate.ts";

export interface SignInTables {
  /** At most one row. `settings` is a JSON `Provider`, encrypted, for it has the client's secret. */
  sign_in_provider: { id: number; settings: string };
  sign_in_rules: {
    /** A hash of what it says, so that no rule is there twice. */
    id: string;
    kind: Whom["kind"];
    name: string;
    role: Role;
    /** JSON lists; an empty one sets no limit. */
    envs: string;
    stacks: string;
    privileged: number;
    created_by: string;
    created_at: number;
  };
  /** Which of the provider's accounts has each name in the event log. */
  people: { name: string; subject: string; seen_at: number };
  sessions: {
    id: string;
    /** SHA-256 of its token, or of its code until that is claimed. Neither is kept. */
    hash: string;
    /** Until it is claimed: the hash of the secret that claims it. */
    challenge: string | null;
    person: string;
    /** A hash of the provider's name for the account. */
    subject: string;
    /** JSON `Member`, as of the person's latest sign-in. */
    member: string;
    client: SignInClient;
    address: string | null;
    created_at: number;
    expires_at: number;
  };
}

export const signInMigrations: Migrations = {
  async "sign-in-1"(db) {
    await db.schema
      .createTable("sign_in_provider")
      .addColumn("id", "integer", primary)
      .addColumn("settings", "text", required)
      .execute();
    await db.schema
      .createTable("sign_in_rules")
      .addColumn("id", "text", primary)
      .addColumn("kind", "text", required)
      .addColumn("name", "text", required)
      .addColumn("role", "text", required)
      .addColumn("envs", "text", required)
      .addColumn("stacks", "text", required)
      .addColumn("privileged", "integer", required)
      .addColumn("created_by", "text", required)
      .addColumn("created_at", "bigint", required)
      .execute();
    await db.schema
      .createTable("people")
      .addColumn("name", "text", primary)
      .addColumn("subject", "text", required)
      .addColumn("seen_at", "bigint", required)
      .execute();
    await db.schema
      .createTable("sessions")
      .addColumn("id", "text", primary)
      .addColumn("hash", "text", required)
      .addColumn("challenge", "text")
      .addColumn("person", "text", required)
      .addColumn("subject", "text", required)
      .addColumn("member", "text", required)
      .addColumn("client", "text", required)
      .addColumn("address", "text")
      .addColumn("created_at", "bigint", required)
      .addColumn("expires_at", "bigint", required)
      .execute();
    await db.schema.createIndex("sessions_by_hash").unique().on("sessions").columns(["hash"]).execute();
    await db.schema.createIndex("sessions_by_person").on("sessions").columns(["person"]).execute();
  },
};
