import { randomUUID } from "node:crypto";
import { dirname, join } from "node:path";
import { type DatabaseConnection, Kysely, sql } from "kysely";
import { errnoOf } from "../../core/failure.ts";
import type { Clock } from "../../platform/clock.ts";
import type { Log } from "../../platform/log.ts";
import { Bus } from "./bus.ts";
import { openFailure } from "./failures.ts";
import { hasTable, type Migrations, migrate } from "./migrate.ts";
import { Connections, postgresDialect } from "./postgres.ts";
import { directRead, gatheredRead, type OpenRead, type Read } from "./prepared.ts";
import { RESERVE_FILE, Room } from "./room.ts";
import { migrations, type Tables } from "./schema.ts";
import { sqliteDialect } from "./sqlite.ts";
import { type Db, type DialectName, Tx } from "./transaction.ts";
import { hearWakeups, sendWakeups } from "./wakeups.ts";

export interface WriteOptions {
  /** It may take, and wait for its keys, as long as it needs. */
  readonly unbounded?: boolean;
  /** It can wait for room, so it gets none of the disk's reserve. */
  readonly canWait?: boolean;
}

export interface Store {
  readonly dialect: DialectName;
  /** For reads, which see what is committed. Inside `write`, use `tx.db` and nothing else. */
  readonly db: Db;
  readonly bus: Bus;
  /** Only a serving hub on SQLite has it: PostgreSQL's disk is out of sight. */
  readonly room: Room | undefined;
  /** Use it through `prepared`. */
  prepare<Row>(build: OpenRead<Row>): Read<Row>;
  /**
   * One durable transaction, after every other that holds one of `keys`. `work` may be run again after a deadlock,
   * or once room has been made for it.
   */
  write<T>(keys: string | readonly string[], work: (tx: Tx) => Promise<T>, options?: WriteOptions): Promise<T>;
  close(): Promise<void>;
}

export interface StoreOptions {
  /** How much of a SQLite file's disk to keep in reserve. */
  readonly reserveBytes?: number | undefined;
  /** Thrown in place of making a new hub's tables. */
  readonly ifEmpty?: Error | undefined;
  /** Leave the tables as they are, for a hub of an earlier version may be using them. */
  readonly asItIs?: boolean;
  /** The migrations of an earlier version, in place of all. */
  readonly version?: Migrations;
}

const DEADLOCK = "40P01";
const ATTEMPTS = 4;
const CONNECTIONS = 16;

export function isPostgresUrl(location: string): boolean {
  return /^postgres(ql)?:\/\//.test(location);
}

/** Opens a `postgres://` URL or a SQLite file, and brings its tables up to date. */
export async function openStore(location: string, clock: Clock, log: Log, options: StoreOptions = {}): Promise<Store> {
  const dialect = isPostgresUrl(location) ? "postgres" : "sqlite";
  const refuse = (error: unknown): never => {
    throw openFailure(error, dialect === "sqlite" ? location : undefined);
  };
  const connections = dialect === "postgres" && (await Connections.to(location, CONNECTIONS, log).catch(refuse));
  const db = new Kysely<Tables>({
    dialect: connections ? postgresDialect(connections, true) : sqliteDialect(location),
  });
  const unboundedDb = connections ? new Kysely<Tables>({ dialect: postgresDialect(connections, false) }) : db;
  const { reserveBytes, ifEmpty, asItIs, version = migrations } = options;
  const room =
    reserveBytes && !connections ? new Room(db, join(dirname(location), RESERVE_FILE), reserveBytes) : undefined;
  const surely = <T>(work: () => Promise<T>): Promise<T> => room?.atAnyCost(work) ?? work();
  const bus = new Bus(clock);
  const sender = randomUUID();
  let reader: DatabaseConnection | undefined;
  let stopHearing: (() => Promise<void>) | undefined;

  async function attempt<T>(on: Db, keys: readonly string[], work: (tx: Tx) => Promise<T>): Promise<T> {
    const { result, woken } = await on.transaction().execute(async (inner) => {
      const tx = new Tx(inner, clock.now(), dialect);
      await tx.lock(...keys);
      const result = await work(tx);
      if (connections && !asItIs) await sendWakeups(tx, sender);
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
    room,
    prepare: (build) => (reader ? directRead(db, reader, build) : gatheredRead(db, build)),
    async write(keys, work, { unbounded, canWait } = {}) {
      const once = () => attempt(unbounded ? unboundedDb : db, [keys].flat(), work);
      for (let tries = 1; ; tries++) {
        try {
          return await (canWait ? once() : surely(once));
        } catch (error) {
          if (errnoOf(error) !== DEADLOCK || tries === ATTEMPTS) throw error;
        }
      }
    },
    async close() {
      await stopHearing?.();
      await db.destroy();
      if (connections) await connections.end();
    },
  };

  try {
    if (ifEmpty && !(await surely(() => hasTable(db, dialect, "migrations")))) throw ifEmpty;
    if (!asItIs) await migrate(store, version);
    if (room) await sql`pragma wal_autocheckpoint = ${sql.lit(room.stepPages)}`.execute(db);
    if (connections && !asItIs) stopHearing = await hearWakeups(location, sender, bus, clock, log);
    // SQLite's connections are not pooled, so this one stays good after it is handed back.
    if (!connections) reader = await db.getExecutor().provideConnection(async (connection) => connection);
  } catch (error) {
    await store.close().catch(() => undefined);
    refuse(error);
  }
  return store;
}
