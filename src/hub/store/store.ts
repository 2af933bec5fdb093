import { randomUUID } from "node:crypto";
import { type DatabaseConnection, Kysely, sql } from "kysely";
import { errnoOf } from "../../core/failure.ts";
import type { Clock } from "../../system/clock.ts";
import type { Log } from "../../system/log.ts";
import { batches } from "./batches.ts";
import { Bus } from "./bus.ts";
import { openFailure } from "./failures.ts";
import { migrate } from "./migrate.ts";
import { listen, postgresDialect, WAKE_CHANNEL } from "./postgres.ts";
import { directRead, gatheredRead, type OpenRead, type Read } from "./reads.ts";
import { migrations, type Tables } from "./schema.ts";
import { sqliteDialect } from "./sqlite.ts";
import { type Db, type DialectName, Tx } from "./transaction.ts";

export interface Store {
  readonly dialect: DialectName;
  /** For reads, which see what is committed. Inside `write`, use `tx.db` and nothing else. */
  readonly db: Db;
  readonly bus: Bus;
  /** Use it through `prepared`. */
  prepare<Row>(build: OpenRead<Row>): Read<Row>;
  /** One durable transaction, after every other that holds one of `keys`. `work` may be run again after a deadlock. */
  write<T>(keys: string | readonly string[], work: (tx: Tx) => Promise<T>): Promise<T>;
  close(): Promise<void>;
}

const DEADLOCK = "40P01";
const ATTEMPTS = 4;
/** A notification holds 8,000 bytes, and a topic at most 300. */
const TOPICS_PER_NOTIFICATION = 25;

export function isPostgresUrl(location: string): boolean {
  return /^postgres(ql)?:\/\//.test(location);
}

/** Opens a `postgres://` URL or a SQLite file, and brings its tables up to date. */
export async function openStore(location: string, clock: Clock, log: Log): Promise<Store> {
  const dialect = isPostgresUrl(location) ? "postgres" : "sqlite";
  const db = new Kysely<Tables>({
    dialect: dialect === "postgres" ? postgresDialect(location, log) : sqliteDialect(location),
  });
  const bus = new Bus(clock);
  const sender = randomUUID();
  let reader: DatabaseConnection | undefined;
  let stopListening: (() => Promise<void>) | undefined;

  async function attempt<T>(keys: readonly string[], work: (tx: Tx) => Promise<T>): Promise<T> {
    const { result, woken } = await db.transaction().execute(async (inner) => {
      const tx = new Tx(inner, clock.now(), dialect);
      await tx.lock(...keys);
      const result = await work(tx);
      if (dialect === "postgres") await notify(tx, sender);
      await tx.writeEvents();
      return { result, woken: tx.woken };
    });
    for (const topic of woken) bus.deliver(topic);
    return result;
  }

  const store: Store = {
    dialect,
    db,
    bus,
    prepare: (build) => (reader ? directRead(db, reader, build) : gatheredRead(db, build)),
    async write(keys, work) {
      for (let tries = 1; ; tries++) {
        try {
          return await attempt([keys].flat(), work);
        } catch (error) {
          if (errnoOf(error) !== DEADLOCK || tries === ATTEMPTS) throw error;
        }
      }
    },
    async close() {
      await stopListening?.();
      await db.destroy();
    },
  };

  try {
    await migrate(store, migrations);
  } catch (error) {
    await store.close().catch(() => undefined);
    throw openFailure(error, dialect === "sqlite" ? location : undefined);
  }
  if (dialect === "postgres") {
    const hear = (payload: string): void => {
      const [from, ...heard] = payload.split("\n");
      if (from !== sender) for (const topic of heard) bus.deliver(topic);
    };
    stopListening = await listen(location, { hear, resumed: () => bus.deliver() }, log);
  } else {
    // SQLite's connections are not pooled, so this one stays good after it is handed back.
    reader = await db.getExecutor().provideConnection(async (connection) => connection);
  }
  return store;
}

async function notify(tx: Tx, sender: string): Promise<void> {
  if (tx.woken.size === 0) return;
  const payloads = [...batches([...tx.woken], TOPICS_PER_NOTIFICATION)].map((batch) => [sender, ...batch].join("\n"));
  await sql`select pg_notify(${WAKE_CHANNEL}, payload) from unnest(${payloads}::text[]) as payload`.execute(tx.db);
}
