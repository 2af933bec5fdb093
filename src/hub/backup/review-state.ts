import { type Hub, perHub } from "../hub.ts";

const stateOf = perHub(() => ({ settled: false }));

/** Whether this hub was started from a backup that the operator has not yet accepted. It must then decide nothing. */
export async function underReview(hub: Hub): Promise<boolean> {
  const state = stateOf(hub);
  // A restore goes into an empty database only, so a running hub never comes under review again.
  state.settled ||= !(await hub.db.selectFrom("restores").select("taken_at").executeTakeFirst());
  return !state.settled;
}
