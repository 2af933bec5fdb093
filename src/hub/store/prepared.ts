import type { Compilable, CompiledQuery } from "kysely";
import { type Hub, perHub } from "../hub.ts";
import type { Db } from "./transaction.ts";

/** A read that is built once for each hub: on a check-in's path, building a query costs more than running it. */
export function prepared<Row, Args extends string[]>(
  build: (db: Db, ...args: Args) => Compilable<Row>,
): (hub: Hub, ...args: Args) => Promise<Row[]> {
  const slots = Array.from({ length: build.length - 1 }, (_, at) => `\0${at}`);
  const queryOf = perHub((hub): CompiledQuery<Row> => build(hub.db, ...(slots as Args)).compile());
  return async (hub, ...args) => {
    const query = queryOf(hub);
    const parameters = query.parameters.map((fixed) => args[slots.indexOf(fixed as string)] ?? fixed);
    return (await hub.db.executeQuery<Row>({ ...query, parameters })).rows;
  };
}
