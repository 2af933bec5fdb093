import { DatabaseSync, type DatabaseSyncInstance, type StatementSyncInstance } from "@photostructure/sqlite";
import {
  CompiledQuery,
  type DatabaseConnection,
  type Dialect,
  type Driver,
  type QueryResult,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
} from "kysely";
import { attempt } from "../../core/attempt.ts";
import { Failure } from "../../core/failure.ts";
import { createQueue, type Queue } from "../../core/queue.ts";
import { LOCK_TIMEOUT_MS } from "./failures.ts";

export const IN_MEMORY = ":memory:";
const CACHED_STATEMENTS = 200;
const BUSY_TIMEOUT_MS = 5000;
const WAL_LIMIT_BYTES = 64 * 1024 * 1024;
/** What 10,000 nodes' check-ins read. It is taken only as it is used. */
const READ_CACHE_KIB = 32 * 1024;
const BEGIN = CompiledQuery.raw("begin");
const ROLLBACK = CompiledQuery.raw("rollback");

interface Prepared {
  readonly statement: StatementSyncInstance;
  readonly columns: readonly string[];
}

/** One connection to the file, with its prepared statements. */
class Handle {
  readonly database: DatabaseSyncInstance;
  readonly #statements = new Map<string, Prepared>();

  constructor(file: string, pragmas: readonly string[]) {
    this.database = new DatabaseSync(file);
    try {
      for (const pragma of [`busy_timeout = ${BUSY_TIMEOUT_MS}`, ...pragmas]) this.database.exec(`pragma ${pragma}`);
    } catch (error) {
      this.database.close();
      throw error;
    }
  }

  /** A checkpoint would wait for a backup's reader, and the whole process with it. */
  runAtOnce<Row>(query: CompiledQuery): QueryResult<Row> {
    this.database.exec("pragma busy_timeout = 0");
    try {
      return this.run(query);
    } finally {
      this.database.exec(`pragma busy_timeout = ${BUSY_TIMEOUT_MS}`);
    }
  }

  run<Row>({ query, sql, parameters }: CompiledQuery): QueryResult<Row> {
    const { statement, columns } = this.#statements.get(sql) ?? this.#prepare(sql);
    // `run` takes one step, and `pragma incremental_vacuum`, which has no columns, frees one page with each.
    if (columns.length > 0 || sql.startsWith("pragma"))
      return { rows: statement.all(...parameters).map((values) => rowOf(columns, values)) };
    // A migration may read a table, alter it and read it again, and the columns above were noted only once.
    if (query.kind === "AlterTableNode" || query.kind === "DropTableNode") this.#statements.clear();
    return { rows: [], numAffectedRows: BigInt(statement.run(...parameters).changes) };
  }

  #prepare(sql: string): Prepared {
    const statement = this.database.prepare(sql);
    // The library's own rows cost more than the query: it makes each name anew, and each object is a hash table.
    statement.setReturnArrays(true);
    const prepared = { statement, columns: statement.columns().map(({ name }) => name) };
    if (this.#statements.size >= CACHED_STATEMENTS) this.#statements.clear();
    this.#statements.set(sql, prepared);
    return prepared;
  }
}

function rowOf<Row>(columns: readonly string[], values: readonly unknown[]): Row {
  const row: Record<string, unknown> = {};
  for (let at = 0; at < columns.length; at++) row[columns[at] as string] = values[at];
  return row as Row;
}

/**
 * A handle of its own, so that reads never wait and see only what is committed. Each transaction costs two calls to
 * lock the file, so the reads of one turn of the event loop share one, which ends before any write is committed.
 */
class Reader extends Handle {
  #reading = false;
  #used = false;

  override run<Row>(query: CompiledQuery): QueryResult<Row> {
    if (!this.#reading) {
      // Not sooner: this opens the log, and a backup's file cannot leave write-ahead mode while a reader has it open.
      if (!this.#used) this.database.exec(`pragma cache_size = -${READ_CACHE_KIB}`);
      this.#used = true;
      super.run(BEGIN);
      this.#reading = true;
      setImmediate(() => this.letGo());
    }
    return super.run(query);
  }

  letGo(): void {
    // After some errors SQLite has ended it by itself.
    if (this.#reading && this.database.isTransaction) super.run(ROLLBACK);
    this.#reading = false;
  }
}

/** Gives the function that ends the turn. */
function takeTurn(writers: Queue): Promise<() => void> {
  if (!writers.isFull()) return writers.enter();
  const busy = new AbortController();
  const timer = setTimeout(() => {
    busy.abort(new Failure("HUB_UNAVAILABLE", "The hub's database is busy.", { remedy: "Try again shortly." }));
  }, LOCK_TIMEOUT_MS);
  return writers.enter(busy.signal).finally(() => clearTimeout(timer));
}

/** Writers take turns. In memory there is only their handle, so readers do too. */
class Session implements DatabaseConnection {
  #endTurn: (() => void) | undefined;

  constructor(
    private readonly writer: Handle,
    private readonly reader: Reader | undefined,
    private readonly writers: Queue,
  ) {}

  async executeQuery<Row>(query: CompiledQuery): Promise<QueryResult<Row>> {
    if (this.#endTurn) return this.writer.run(query);
    if (query.query.kind === "SelectQueryNode" && this.reader) return this.reader.run(query);
    const endTurn = await takeTurn(this.writers);
    try {
      this.reader?.letGo();
      return query.sql.startsWith("pragma wal_checkpoint") ? this.writer.runAtOnce(query) : this.writer.run(query);
    } finally {
      endTurn();
    }
  }

  async *streamQuery<Row>(query: CompiledQuery): AsyncIterableIterator<QueryResult<Row>> {
    yield await this.executeQuery(query);
  }

  async begin(): Promise<void> {
    this.#endTurn = await takeTurn(this.writers);
    await this.executeQuery(CompiledQuery.raw("begin immediate"));
  }

  async end(verb: "commit" | "rollback"): Promise<void> {
    this.reader?.letGo();
    // After some errors, a full disk among them, SQLite has rolled back by itself.
    if (this.#endTurn && (verb === "commit" || this.writer.database.isTransaction)) this.writer.database.exec(verb);
  }

  async release(): Promise<void> {
    this.#endTurn?.();
    this.#endTurn = undefined;
  }
}

const WRITER_PRAGMAS = [
  "auto_vacuum = incremental",
  "journal_mode = wal",
  "synchronous = full",
  "foreign_keys = on",
  // What is deleted from a page that stays in use, such as a key under its old master key, is overwritten.
  "secure_delete = fast",
  `journal_size_limit = ${WAL_LIMIT_BYTES}`,
];

function sqliteDriver(file: string): Driver {
  let writer: Handle;
  let reader: Reader | undefined;
  const writers = createQueue();
  return {
    async init() {
      writer = new Handle(file, WRITER_PRAGMAS);
      if (file !== IN_MEMORY) reader = new Reader(file, ["query_only = on"]);
    },
    acquireConnection: async () => new Session(writer, reader, writers),
    beginTransaction: (session: Session) => session.begin(),
    commitTransaction: (session: Session) => session.end("commit"),
    rollbackTransaction: (session: Session) => session.end("rollback"),
    releaseConnection: (session: Session) => session.release(),
    async destroy() {
      const endTurn = await takeTurn(writers);
      reader?.letGo();
      // The library puts off closing until its statements are collected, so it would leave the log unmerged.
      // On a full disk the log stays, and the next start reads it.
      attempt(() => writer.runAtOnce(CompiledQuery.raw("pragma wal_checkpoint(truncate)")));
      reader?.database.close();
      writer.database.close();
      endTurn();
    },
  };
}

export function sqliteDialect(file: string): Dialect {
  return {
    createDriver: () => sqliteDriver(file),
    createAdapter: () => new SqliteAdapter(),
    createIntrospector: (db) => new SqliteIntrospector(db),
    createQueryCompiler: () => new SqliteQueryCompiler(),
  };
}
