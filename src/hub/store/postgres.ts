import {
  type CompiledQuery,
  type DatabaseConnection,
  type Dialect,
  type Driver,
  PostgresAdapter,
  PostgresIntrospector,
  PostgresQueryCompiler,
  type QueryResult,
} from "kysely";
import pg from "pg";
import { errnoOf, messageOf } from "../../core/failure.ts";
import type { Log } from "../../platform/log.ts";
import { isDatabaseAway, READ_ONLY } from "./failures.ts";
import { waysToConnect } from "./postgres-url.ts";
import { LOCK_TIMEOUT_MS } from "./turns.ts";

// Nothing here outlasts a transaction: behind a pooler, the next one runs in another session.

export const QUERY_TIMEOUT_MS = 60_000;
const NO_TLS = "does not support SSL";

/** A write reads what the last holder of its locks committed, and a frozen hub must not hold them for ever. */
const BEGIN = `begin isolation level read committed; set local idle_in_transaction_session_timeout = ${QUERY_TIMEOUT_MS}`;
const BEGIN_BOUNDED = `${BEGIN}; set local lock_timeout = ${LOCK_TIMEOUT_MS}`;
const BEGIN_UNBOUNDED = `${BEGIN}; set local lock_timeout = 0; set local statement_timeout = 0`;
const WRITES = new Set(["InsertQueryNode", "UpdateQueryNode", "DeleteQueryNode"]);

/** Connections to one database. Where `sslmode` allows two ways, the one that worked last is tried first. */
export class Connections {
  #pools: pg.Pool[];

  private constructor(pools: pg.Pool[]) {
    this.#pools = pools;
  }

  static async to(url: string, max: number, log: Log): Promise<Connections> {
    const pools = (await waysToConnect(url)).map((way) => new pg.Pool({ ...way, max }));
    for (const pool of pools) {
      pool.on("error", (error) => log.warn(`Lost a database connection: ${error.message}`));
      // A connection that breaks while it is checked out fails its query; unheard, it would also end the process.
      pool.on("connect", (client) => client.on("error", () => undefined));
    }
    return new Connections(pools);
  }

  async take(): Promise<pg.PoolClient> {
    const [first, second] = this.#pools as [pg.Pool, pg.Pool?];
    return first.connect().catch(async (error: unknown) => {
      // A server that is only starting or busy has not refused this way.
      if (!second || isDatabaseAway(error)) throw error;
      const client = await second.connect().catch((next: unknown) => {
        throw messageOf(error).includes(NO_TLS) || isDatabaseAway(next) ? next : error;
      });
      this.#pools = [second, first];
      return client;
    });
  }

  async end(): Promise<void> {
    await Promise.all(this.#pools.splice(0).map((pool) => pool.end()));
  }
}

/** With `timeoutMs` 0 it waits for as long as the server takes. */
export function ask(
  client: pg.PoolClient,
  text: string,
  values: unknown[],
  timeoutMs: number,
): Promise<pg.QueryResult> {
  return client.query({ text, values, query_timeout: timeoutMs } as pg.QueryConfig);
}

class Session implements DatabaseConnection {
  #inTransaction = false;
  #spoilt = false;

  constructor(
    private readonly client: pg.PoolClient,
    private readonly bounded: boolean,
  ) {}

  async executeQuery<Row>(query: CompiledQuery): Promise<QueryResult<Row>> {
    // A lone write would run at the server's own isolation level.
    const alone = !this.#inTransaction && WRITES.has(query.query.kind);
    if (alone) await this.begin();
    const { rows, rowCount } = await this.#send(query.sql, [...query.parameters]);
    if (alone) await this.end("commit");
    return { rows, numAffectedRows: BigInt(rowCount ?? 0) };
  }

  async *streamQuery<Row>(query: CompiledQuery): AsyncIterableIterator<QueryResult<Row>> {
    yield await this.executeQuery(query);
  }

  async begin(): Promise<void> {
    this.#inTransaction = true;
    await this.#send(this.bounded ? BEGIN_BOUNDED : BEGIN_UNBOUNDED);
  }

  async end(verb: "commit" | "rollback"): Promise<void> {
    // Closing it rolls back too, and an error here would hide the one that came first.
    if (verb === "rollback" && this.#spoilt) return;
    const { command } = await this.#send(verb);
    this.#inTransaction = false;
    if (command.toLowerCase() !== verb) throw new Error("The transaction was rolled back after an earlier error.");
  }

  release(): void {
    this.client.release(this.#spoilt || this.#inTransaction);
  }

  async #send(text: string, values: unknown[] = []): Promise<pg.QueryResult> {
    try {
      return await ask(this.client, text, values, this.bounded ? QUERY_TIMEOUT_MS : 0);
    } catch (error) {
      // After a failover, only a new connection finds the server that takes writes.
      this.#spoilt ||=
        !(error instanceof pg.DatabaseError) || error.severity !== "ERROR" || errnoOf(error) === READ_ONLY;
      throw error;
    }
  }
}

/** Unless it is `bounded`, no statement or wait for a lock has a time limit. */
export function postgresDialect(connections: Connections, bounded: boolean): Dialect {
  const driver: Driver = {
    init: async () => undefined,
    acquireConnection: async () => new Session(await connections.take(), bounded),
    beginTransaction: (session: Session) => session.begin(),
    commitTransaction: (session: Session) => session.end("commit"),
    rollbackTransaction: (session: Session) => session.end("rollback"),
    releaseConnection: async (session: Session) => session.release(),
    destroy: async () => undefined,
  };
  return {
    createDriver: () => driver,
    createAdapter: () => new PostgresAdapter(),
    createIntrospector: (db) => new PostgresIntrospector(db),
    createQueryCompiler: () => new PostgresQueryCompiler(),
  };
}
