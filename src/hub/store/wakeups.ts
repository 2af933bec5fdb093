import { sql } from "kysely";
import { messageOf } from "../../core/failure.ts";
import type { Clock } from "../../platform/clock.ts";
import type { Log } from "../../platform/log.ts";
import type { Bus } from "./bus.ts";
import type { Migrations } from "./migrate.ts";
import { ask, Connections } from "./postgres.ts";
import type { Tx } from "./transaction.ts";

// Hubs on one PostgreSQL wake each other through a table. LISTEN needs a session of its own, which a pooler in
// transaction mode does not give.

const POLL_MS = 100;
const RETRY_MS = 1000;
const POLL_TIMEOUT_MS = 10_000;
const SWEEP_MS = 60_000;
/** A hub that has not looked for this long may have missed rows that were since removed. */
const MAY_MISS_AFTER_MS = 30_000;

export const wakeupMigrations: Migrations = {
  async "wakeups-1"(db, { dialect }) {
    if (dialect !== "postgres") return;
    await sql`create table wakeups (
      txid bigint primary key default txid_current(),
      at timestamptz not null default clock_timestamp(),
      sender text not null,
      topics text not null
    )`.execute(db);
  },
};

/** Transactions commit out of order, so what is new is what the last look's snapshot could not yet see. */
const LOOK = `
  select txid_current_snapshot()::text as snapshot, array(
    select topics from wakeups
    where sender <> $2 and txid < txid_snapshot_xmax(txid_current_snapshot())
      and (txid >= txid_snapshot_xmax($1::txid_snapshot) or txid = any(array(select txid_snapshot_xip($1::txid_snapshot))))
  ) as heard`;

const SWEEP = `begin isolation level read committed;
  delete from wakeups where txid in (
    select txid from wakeups where at < clock_timestamp() - interval '2 minutes' for update skip locked);
  commit`;

export async function sendWakeups(tx: Tx, sender: string): Promise<void> {
  if (tx.woken.size === 0) return;
  // A database that was dumped and loaded elsewhere may hold any transaction's number already.
  await sql`insert into wakeups (sender, topics) values (${sender}, ${[...tx.woken].join("\n")})
    on conflict (txid) do update set (at, sender, topics) = (excluded.at, excluded.sender, excluded.topics)`.execute(
    tx.db,
  );
}

/** Passes other hubs' wake-ups to `bus`, until the returned function is called. */
export async function hearWakeups(
  url: string,
  me: string,
  bus: Bus,
  clock: Clock,
  log: Log,
): Promise<() => Promise<void>> {
  // Its own, so that writers who wait for a lock cannot keep it from looking.
  const connections = await Connections.to(url, 1, log);
  let last: { snapshot: string; atMs: number } | undefined;
  let sweptMs = clock.elapsed();
  let deaf = false;
  let timer: NodeJS.Timeout | undefined;

  async function send(text: string, ...values: unknown[]): Promise<unknown[]> {
    const client = await connections.take();
    const asked = ask(client, text, values, POLL_TIMEOUT_MS);
    client.release(await asked.then(() => false, Boolean));
    return (await asked).rows;
  }

  async function look(): Promise<void> {
    const atMs = clock.elapsed();
    const [{ snapshot, heard }] = (await send(LOOK, last?.snapshot, me)) as [{ snapshot: string; heard: string[] }];
    if (deaf || (last && clock.elapsed() - last.atMs > MAY_MISS_AFTER_MS)) bus.deliver();
    else for (const topic of new Set(heard.flatMap((topics) => topics.split("\n")))) bus.deliver(topic);
    last = { snapshot, atMs };
    if (atMs - sweptMs < SWEEP_MS) return;
    sweptMs = atMs;
    await send(SWEEP);
  }

  async function keepLooking(): Promise<void> {
    try {
      await look();
      deaf = false;
    } catch (error) {
      if (!deaf) log.warn(`Not hearing other hubs: ${messageOf(error)}`);
      deaf = true;
    }
    timer = setTimeout(
      () => {
        looking = keepLooking();
      },
      deaf ? RETRY_MS : POLL_MS,
    );
  }

  let looking = keepLooking();
  await looking;
  return async () => {
    await looking;
    clearTimeout(timer);
    await connections.end();
  };
}
