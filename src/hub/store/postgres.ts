import { CompiledQuery, type Dialect, PostgresDialect } from "kysely";
import pg from "pg";
import { messageOf } from "../../core/failure.ts";
import type { Log } from "../../system/log.ts";
import { LOCK_TIMEOUT_MS } from "./turns.ts";

export const WAKE_CHANNEL = "tugd_wake";
const CONNECT_TIMEOUT_MS = 10_000;
const QUERY_TIMEOUT_MS = 60_000;
const RECONNECT_MS = 1000;
const PING_MS = 10_000;

export function connection(url: string): pg.ClientConfig {
  const types = new pg.TypeOverrides();
  // Times, counts and sequence numbers all fit in a double.
  types.setTypeParser(pg.types.builtins.INT8, Number);
  types.setTypeParser(pg.types.builtins.NUMERIC, Number);
  return {
    connectionString: url,
    application_name: "tugd-hub",
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    query_timeout: QUERY_TIMEOUT_MS,
    keepAlive: true,
    types,
  };
}

export function postgresDialect(url: string, log: Log): Dialect {
  const pool = new pg.Pool({ ...connection(url), max: 16 });
  pool.on("error", (error) => log.warn(`Lost a database connection: ${error.message}`));
  // A connection that breaks while it is checked out fails its query; unheard, it would also end the process.
  pool.on("connect", (client) => client.on("error", () => undefined));
  return new PostgresDialect({
    pool,
    async onCreateConnection(created) {
      // A frozen hub must not hold its locks for ever.
      const limits = `set lock_timeout = ${LOCK_TIMEOUT_MS}; set idle_in_transaction_session_timeout = ${QUERY_TIMEOUT_MS}`;
      await created.executeQuery(CompiledQuery.raw(limits));
    },
  });
}

export interface Listener {
  hear(payload: string): void;
  /** Notifications may have been missed. */
  resumed(): void;
}

/** Listens until the returned function is called, and connects again whenever the connection is lost. */
export async function listen(url: string, listener: Listener, log: Log): Promise<() => Promise<void>> {
  let client: pg.Client | undefined;
  let timer: NodeJS.Timeout | undefined;
  let stopped = false;

  async function connect(): Promise<void> {
    const fresh = new pg.Client({ ...connection(url), query_timeout: CONNECT_TIMEOUT_MS });
    client = fresh;
    fresh.on("error", (error) => lost(fresh, error));
    fresh.on("notification", ({ payload }) => listener.hear(payload ?? ""));
    try {
      await fresh.connect();
      await fresh.query(`listen ${WAKE_CHANNEL}`);
      listener.resumed();
      pingLater(fresh);
    } catch (error) {
      lost(fresh, error);
    }
  }

  function pingLater(live: pg.Client): void {
    if (stopped || client !== live) return;
    const ping = (): Promise<void> => live.query("select 1").then(() => pingLater(live));
    timer = setTimeout(() => ping().catch((error) => lost(live, error)), PING_MS);
  }

  function lost(broken: pg.Client, error: unknown): void {
    if (stopped || client !== broken) return;
    log.warn(`Not hearing other hubs: ${messageOf(error)}`);
    client = undefined;
    broken.end().catch(() => undefined);
    clearTimeout(timer);
    timer = setTimeout(connect, RECONNECT_MS);
  }

  await connect();
  return async () => {
    stopped = true;
    clearTimeout(timer);
    await client?.end().catch(() => undefined);
  };
}
