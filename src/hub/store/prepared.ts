import { type Compilable, type CompiledQuery, type DatabaseConnection, type Expression, sql } from "kysely";
import { type Hub, perHub } from "../hub.ts";
import { batches } from "./batches.ts";
import type { Db, Tx } from "./transaction.ts";

/** A read that is built once for each hub: on a check-in's path, building a query costs more than running it. */
export function prepared<Row, Args extends [string, ...string[]]>(
  build: (db: Db, ...args: Args) => Compilable<Row>,
): (hub: Hub, ...args: Args) => Promise<Row[]> {
  const readOf = perHub((hub) => hub.prepare(build as unknown as OpenRead<Row>));
  return (hub, ...args) => readOf(hub)(args);
}

type Value = string | number | null | undefined;

/**
 * The same for a statement inside a write. It is built with a placeholder for each of its arguments, so it may pass them
 * on but not look at them. Where an argument is undefined, or a list has another length, it is built again.
 */
export function statement<Row, Args extends { [Name in keyof Args]: Value | readonly Value[] }>(
  build: (db: Db, args: Args) => Compilable<Row>,
): (tx: Tx, args: Args) => Promise<Row[]> {
  const built = new Map<string, { readonly query: CompiledQuery<Row>; readonly places: readonly number[] }>();

  function compile(db: Db, given: readonly [string, unknown][]) {
    const slots: string[] = [];
    const slot = (): string => slots[slots.push(`\0${slots.length}`) - 1] as string;
    const open = given.map(([name, value]) => [name, Array.isArray(value) ? value.map(slot) : slot()]);
    const query = build(db, Object.fromEntries(open)).compile();
    return { query, places: query.parameters.map((value) => slots.indexOf(value as string)) };
  }

  return async ({ db, dialect }, args) => {
    const given = Object.entries(args).filter(([, value]) => value !== undefined);
    const shape = dialect + given.map(([name, value]) => (Array.isArray(value) ? `${name} ${value.length}` : name));
    const known = built.get(shape) ?? compile(db, given);
    built.set(shape, known);
    const values = given.flatMap(([, value]) => value);
    const { query, queryId, sql, parameters: fixed } = known.query;
    const parameters = known.places.map((place, at) => (place < 0 ? fixed[at] : values[place]));
    return (await db.executeQuery<Row>({ query, queryId, sql, parameters })).rows;
  };
}

// How each database best answers the same small read for a whole fleet. No result is kept, so none is ever stale.

/** A read with its arguments left open. They are text, and it must not look at them: it is built with placeholders. */
export type OpenRead<Row> = (db: Db, ...args: string[]) => Compilable<Row>;
export type Read<Row> = (args: readonly string[]) => Promise<Row[]>;

function slotsOf(build: OpenRead<unknown>): string[] {
  return Array.from({ length: build.length - 1 }, (_, at) => `\0${at}`);
}

/** For SQLite, which answers at once: on a connection that is kept, past Kysely's layers of promises. */
export function directRead<Row>(db: Db, connection: DatabaseConnection, build: OpenRead<Row>): Read<Row> {
  const slots = slotsOf(build);
  const { query, queryId, sql, parameters: fixed } = build(db, ...slots).compile();
  const places = fixed.map((value) => slots.indexOf(value as string));
  return async (args) => {
    const parameters = places.map((place, at) => (place < 0 ? fixed[at] : args[place]));
    return (await connection.executeQuery<Row>({ query, queryId, sql, parameters })).rows;
  };
}

interface Asked<Row> {
  readonly args: readonly string[];
  readonly resolve: (rows: Row[]) => void;
  readonly reject: (error: unknown) => void;
}

/** For PostgreSQL, where the round trip is the cost: the reads of one turn of the event loop share a statement. */
export function gatheredRead<Row>(db: Db, build: OpenRead<Row>): Read<Row> {
  const slots = slotsOf(build);
  const names = slots.map((_, at) => `arg${at}`);
  const one = build(db, ...(names.map((name) => sql.ref(`asked.${name}`)) as unknown as string[]));
  // `offset 0` has the planner run it for each caller in turn, by its own indexes and in its own order.
  const query = sql<Row & { asker: number }>`
    select asked.asker, found.*
    from unnest(${sql.join(slots.map((slot) => sql`${slot}::text[]`))})
      with ordinality as asked(${sql.join(names.map((name) => sql.id(name)))}, asker),
    lateral (${one as unknown as Expression<Row>} offset 0) as found`.compile(db);
  let waiting: Asked<Row>[] = [];

  async function answer(batch: readonly Asked<Row>[]): Promise<void> {
    const parameters = query.parameters.map((value) => {
      const place = slots.indexOf(value as string);
      return place < 0 ? value : batch.map(({ args }) => args[place]);
    });
    try {
      const found = batch.map((): Row[] => []);
      const { rows } = await db.executeQuery<Row & { asker: number }>({ ...query, parameters });
      for (const { asker, ...row } of rows) found[asker - 1]?.push(row as Row);
      for (const [at, { resolve }] of batch.entries()) resolve(found[at] ?? []);
    } catch (error) {
      for (const { reject } of batch) reject(error);
    }
  }

  function send(): void {
    for (const batch of batches(waiting)) void answer(batch);
    waiting = [];
  }

  return (args) =>
    new Promise((resolve, reject) => {
      // PostgreSQL would refuse the whole statement, and no stored text has one.
      if (args.some((arg) => arg.includes("\0"))) resolve([]);
      else if (waiting.push({ args, resolve, reject }) === 1) setImmediate(send);
    });
}
