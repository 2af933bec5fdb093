import type { Compilable } from "kysely";
import { type Hub, perHub } from "../hub.ts";
import type { OpenRead } from "./reads.ts";
import type { Db } from "./transaction.ts";

/** A read that is built once for each hub: on a check-in's path, building a query costs more than running it. */
export function prepared<Row, Args extends [string, ...string[]]>(
  build: (db: Db, ...args: Args) => Compilable<Row>,
): (hub: Hub, ...args: Args) => Promise<Row[]> {
  const readOf = perHub((hub) => hub.prepare(build as unknown as OpenRead<Row>));
  return (hub, ...args) => readOf(hub)(args);
}
