// The build puts this module in the place of the hub's SQLite dialect.
import { CompiledQuery, type DatabaseConnection, type Dialect, type Driver, Kysely, sql } from "kysely";
import type { Tables } from "../../../src/hub/store/schema.ts";
import { IN_MEMORY, sqliteDialect as realDialect } from "../../../src/hub/store/sqlite.ts";
import { never, type Process } from "../kernel/process.ts";

const WRITE = /^(?:insert into|update|delete from) "(\w+)"/;

let opening: Dialect;
/** The statements that give what the migrations give. Running those was a tenth of a seed, and more of a scenario. */
let blank = { tables: [] as CompiledQuery[], emptying: [] as CompiledQuery[], rows: [] as CompiledQuery[] };
/** The database of the run before, whose statements are prepared already. */
let used: Driver | undefined;

export function sqliteDialect(): Dialect {
  return opening;
}

/** One real SQLite database in memory, which outlives the hubs that share it. */
export class Database {
  full = false;
  readonly #dialect = realDialect(IN_MEMORY);
  readonly #isUsed = used !== undefined;
  readonly #driver = used ?? this.#dialect.createDriver();
  /** For the checks, which are spared every fault. */
  readonly db = new Kysely<Tables>({ dialect: { ...this.#dialect, createDriver: () => this.#lent() } });
  readonly #ready = this.#fill();

  /** Every later database begins as this one is now. */
  async keepAsBlank() {
    const listed = sql<{ type: string; name: string; sql: string }>`
      select type, name, sql from sqlite_master where name not like 'sqlite_%' order by rowid`;
    const { rows: parts } = await listed.execute(this.db);
    const names = parts.flatMap(({ type, name }) => (type === "table" ? name : []));
    const rows = [];
    for (const name of names) {
      const found = await this.db.selectFrom(name).selectAll().execute();
      if (found.length > 0) rows.push(this.db.insertInto(name).values(found).compile());
    }
    // Two hubs relay a task's stream through this table, which only PostgreSQL's migration makes.
    const tables = [...parts.map((part) => part.sql), "create table task_frames (task_id, reader, seq, seal, data)"];
    const deletes = [...names, "task_frames", "sqlite_sequence"].map((name) => `delete from "${name}"`);
    const emptying = ["begin", "pragma defer_foreign_keys = on", ...deletes, "commit"];
    const compiled = (text: string) => CompiledQuery.raw(text);
    blank = { tables: tables.map(compiled), emptying: emptying.map(compiled), rows };
  }

  /** The next database may be this one, emptied. No hub may take another step. */
  giveUp() {
    used = this.#driver;
  }

  #lent(): Driver {
    return this.#isUsed ? { ...this.#driver, init: async () => {} } : this.#driver;
  }

  #fill() {
    used = undefined;
    const statements = [...(this.#isUsed ? blank.emptying : blank.tables), ...blank.rows];
    return this.db.connection().execute(async (db) => {
      for (const statement of statements) await db.executeQuery(statement);
    });
  }

  /** Runs `open`, whose store then talks to this database as `process`. */
  async connect<T>(process: Process, crash: () => void, open: () => Promise<T>) {
    await this.#ready;
    const shared = this.#driver;
    const driver: Driver = {
      init: async () => {},
      acquireConnection: async () => new Link(this, shared, await shared.acquireConnection(), process, crash),
      beginTransaction: (link: Link) => link.begin(),
      commitTransaction: (link: Link) => link.commit(),
      rollbackTransaction: (link: Link) => shared.rollbackTransaction(link.session),
      releaseConnection: (link: Link) => shared.releaseConnection(link.session),
      destroy: async () => {},
    };
    opening = { ...this.#dialect, createDriver: () => driver };
    return open();
  }
}

/** A hub's connection. When the hub dies, its open transaction is rolled back. */
class Link implements DatabaseConnection {
  #wrote: string | undefined;

  constructor(
    private readonly database: Database,
    private readonly driver: Driver,
    readonly session: DatabaseConnection,
    private readonly process: Process,
    private readonly crash: () => void,
  ) {}

  executeQuery<Row>(query: CompiledQuery) {
    if (!this.process.alive) return this.#hangUp();
    const table = WRITE.exec(query.sql)?.[1];
    if (table) {
      const { world } = this.process;
      if (this.database.full) {
        world.count("fault: hub's write refused by a full disk");
        throw Object.assign(new Error("database or disk is full"), { code: "ERR_SQLITE_ERROR", errcode: 13 });
      }
      this.#wrote ??= table;
      for (const value of query.parameters) if (typeof value === "string") world.onText(`the table ${table}`, value);
    }
    return this.session.executeQuery<Row>(query);
  }

  async *streamQuery<Row>(query: CompiledQuery) {
    yield await this.executeQuery<Row>(query);
  }

  async begin() {
    await this.process.soon(3, () => {});
    await this.driver.beginTransaction(this.session, {});
    if (!this.process.alive) await this.#hangUp();
  }

  async commit() {
    await this.#mayCrash("before");
    await this.driver.commitTransaction(this.session);
    await this.#mayCrash("after");
  }

  async #mayCrash(when: string) {
    const { process } = this;
    if (this.#wrote && process.alive && process.world.crashesAt(`${when} commit to ${this.#wrote}`)) this.crash();
    if (!process.alive) await this.#hangUp();
  }

  async #hangUp() {
    await this.driver.rollbackTransaction(this.session);
    await this.driver.releaseConnection(this.session);
    return never();
  }
}
