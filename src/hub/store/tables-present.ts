import { sql } from "kysely";
import type { Db, DialectName } from "./transaction.ts";

export async function hasTable(db: Db, dialect: DialectName, name: string): Promise<boolean> {
  const query =
    dialect === "sqlite"
      ? sql`select 1 from sqlite_master where type = 'table' and name = ${name}`
      : sql`select 1 from pg_class where relname = ${name} and pg_table_is_visible(oid)`;
  return (await query.execute(db)).rows.length > 0;
}
