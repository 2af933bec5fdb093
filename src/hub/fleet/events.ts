import type { EventsQuery, EventView } from "../../protocol/fleet.ts";
import type { OperatorCaller } from "../auth/caller.ts";
import type { Db } from "../store/transaction.ts";

/** The oldest first. A limited token sees only the events of its own environments and stacks. */
export async function readEvents(db: Db, caller: OperatorCaller, query: EventsQuery): Promise<EventView[]> {
  let select = db
    .selectFrom("events")
    .selectAll()
    .where((eb) => eb.and({ env_id: query.env, stack: query.stack, node_id: query.node, actor: query.actor }))
    .limit(query.limit);
  if (query.operators) select = select.where("actor", "not like", "node:%").where("actor", "!=", "hub");
  if (caller.envs.length > 0) select = select.where("env_id", "in", caller.envs);
  if (caller.stacks.length > 0) select = select.where("stack", "in", caller.stacks);
  if (query.after !== undefined) return select.where("id", ">", query.after).orderBy("id").execute();
  return (await select.orderBy("id", "desc").execute()).reverse();
}
