import { homedir } from "node:os";
import { join } from "node:path";
import type { ConnectionOptions } from "node:tls";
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
import { errnoOf, Failure, messageOf } from "../../core/failure.ts";
import { systemDisk } from "../../platform/disk.ts";
import type { Log } from "../../platform/log.ts";
import { isDatabaseAway, LOCK_TIMEOUT_MS, READ_ONLY } from "./failures.ts";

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

const CONNECT_TIMEOUT_MS = 10_000;

/** For each `sslmode`, whether each try in turn uses TLS. */
const TRIES = new Map([
  ["disable", [false]],
  ["allow", [false, true]],
  ["prefer", [true, false]],
  ["require", [true]],
  ["verify-ca", [true]],
  ["verify-full", [true]],
]);

/** A URL's parameter, else its variable, as psql looks them up. */
type Setting = (name: string) => string | undefined;

/** The ways to connect that psql would try with this URL, in its order. The driver reads `sslmode` otherwise. */
export async function waysToConnect(url: string, env: NodeJS.ProcessEnv = process.env): Promise<pg.ClientConfig[]> {
  const [, address = "", query = ""] = /^([^?]*)\??(.*)$/s.exec(url) ?? [];
  const given = Object.fromEntries(new URLSearchParams(query));
  const setting: Setting = (name) => given[name] || env[`PG${name.toUpperCase()}`] || undefined;
  const others = query.split("&").filter((pair) => pair !== "" && !pair.startsWith("ssl"));
  const types = new pg.TypeOverrides();
  // Times, counts and sequence numbers all fit in a double.
  types.setTypeParser(pg.types.builtins.INT8, Number);
  types.setTypeParser(pg.types.builtins.NUMERIC, Number);
  const plain = {
    connectionString: others.length > 0 ? `${address}?${others.join("&")}` : address,
    application_name: "tugd-hub",
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    keepAlive: true,
    types,
    ssl: false,
  };
  const verifies = given.ssl === "true" || given.ssl === "1" || setting("sslrootcert") === "system";
  const mode = given.sslmode || (verifies ? "verify-full" : (setting("sslmode") ?? "prefer"));
  const tries = TRIES.get(mode);
  if (!tries) throw refused(`There is no sslmode ${JSON.stringify(mode)}.`, `Use ${[...TRIES.keys()].join(", ")}.`);
  if (mode === "disable" || new pg.Client(plain).host.startsWith("/")) return [plain];
  const ssl = await tlsOptions(mode, setting, join(env.HOME ?? homedir(), ".postgresql"));
  const secure = { ...plain, ssl, sslnegotiation: setting("sslnegotiation") } as pg.ClientConfig;
  return tries.map((usesTls) => (usesTls ? secure : plain));
}

async function tlsOptions(mode: string, setting: Setting, ownFolder: string): Promise<ConnectionOptions> {
  async function file(name: string, usual: string): Promise<Buffer | undefined> {
    const path = setting(name);
    // A service's user may have no home that it can read.
    if (!path) return systemDisk.read(join(ownFolder, usual)).catch(() => undefined);
    const content = await systemDisk.read(path);
    if (content) return content;
    throw refused(`The ${name} file ${path} does not exist.`, "Correct it in --database-url.");
  }
  const ca = setting("sslrootcert") === "system" ? undefined : await file("sslrootcert", "root.crt");
  if (mode !== "verify-full" && !ca && (mode === "verify-ca" || setting("sslrootcert"))) {
    const remedy = "Name the server's CA with sslrootcert=FILE, or use sslmode=verify-full with a public CA.";
    throw refused(`sslmode=${mode} has no CA of its own to check the database's certificate by.`, remedy);
  }
  return {
    ca,
    crl: await file("sslcrl", "root.crl"),
    cert: await file("sslcert", "postgresql.crt"),
    key: await file("sslkey", "postgresql.key"),
    passphrase: setting("sslpassword"),
    // With a CA at hand, psql checks the chain in every mode, and the name only in the strictest.
    rejectUnauthorized: mode === "verify-full" || ca !== undefined,
    ...(mode !== "verify-full" && { checkServerIdentity: () => undefined }),
  };
}

function refused(fact: string, remedy: string): Failure {
  return new Failure("CONFIG_INVALID", fact, { remedy });
}
