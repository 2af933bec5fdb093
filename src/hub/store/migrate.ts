import { type ColumnDefinitionBuilder, type CreateTableBuilder, type Kysely, sql } from "kysely";
import { Failure } from "../../core/failure.ts";
import type { Store } from "./store.ts";
import type { Db, DialectName, Tx } from "./transaction.ts";

type Table = CreateTableBuilder<string, string>;

/** The few things that the two databases spell differently. */
export interface Portable {
  readonly dialect: Store["dialect"];
  readonly bytes: "blob" | "bytea";
  /** For `$call`: a primary key that the database counts up and never reuses. */
  serial(column: string): (table: Table) => Table;
}

/** By a name that never changes, such as `tenancy-1`. Each runs once, in a transaction. */
export type Migrations = Record<string, (db: Kysely<unknown>, portable: Portable) => Promise<void>>;

export function required(column: ColumnDefinitionBuilder): ColumnDefinitionBuilder {
  return column.notNull();
}

export function primary(column: ColumnDefinitionBuilder): ColumnDefinitionBuilder {
  return column.notNull().primaryKey();
}

const PORTABLE: Record<Store["dialect"], Portable> = {
  sqlite: {
    dialect: "sqlite",
    bytes: "blob",
    serial: (name) => (table) => table.addColumn(name, "integer", (column) => column.primaryKey().autoIncrement()),
  },
  postgres: {
    dialect: "postgres",
    bytes: "bytea",
    serial: (name) => (table) => table.addColumn(name, "bigserial", primary),
  },
};

export async function migrate(store: Store, migrations: Migrations): Promise<void> {
  const upgrade = async (tx: Tx): Promise<void> => {
    const db = tx.db.withTables<{ migrations: { name: string } }>();
    await db.schema.createTable("migrations").ifNotExists().addColumn("name", "text", primary).execute();
    const done = (await db.selectFrom("migrations").select("name").execute()).map((row) => row.name);
    const unknown = done.find((name) => !Object.hasOwn(migrations, name));
    if (unknown) {
      throw new Failure("STATE_TOO_NEW", `A newer tugd has changed this database (migration ${unknown}).`, {
        remedy: "Run that version, or restore a backup made by this one.",
      });
    }
    for (const [name, run] of Object.entries(migrations)) {
      if (done.includes(name)) continue;
      await run(tx.db as unknown as Kysely<unknown>, PORTABLE[store.dialect]);
      await db.insertInto("migrations").values({ name }).execute();
    }
  };
  // Another hub may be in the middle of one, so the wait for the lock has no limit either.
  await store.write("migrations", upgrade, { unbounded: true });
}

export async function hasTable(db: Db, dialect: DialectName, name: string): Promise<boolean> {
  const query =
    dialect === "sqlite"
      ? sql`select 1 from sqlite_master where type = 'table' and name = ${name}`
      : sql`select 1 from pg_class where relname = ${name} and pg_table_is_visible(oid)`;
  return (await query.execute(db)).rows.length > 0;
}
