import { randomUUID } from "node:crypto";
import { type Hub, perHub } from "../hub.ts";
import type { Db } from "../store/transaction.ts";
import { ROLLOUTS_TOPIC } from "./records.ts";

export const BEAT_MS = 1000;
/** A leader whose beat has stood still for this long is replaced. Too short costs a round; it is never unsafe. */
export const LEASE_MS = 5000;
/** The lock, and the topic on which a vacancy is signalled. */
export const LEADERSHIP = "leadership";

interface Candidate {
  readonly name: string;
  term?: number | undefined;
  /** The beat that was last seen, and since when by this process's own clock: hubs need not agree on the time. */
  watched?: { readonly beat: number; readonly sinceMs: number };
}

const candidateOf = perHub((): Candidate => ({ name: randomUUID() }));

/** The term that this hub believes it holds. Every write compares it with `presentTerm`. */
export function heldTerm(hub: Hub): number | undefined {
  return candidateOf(hub).term;
}

export async function presentTerm(db: Db): Promise<number> {
  return (await db.selectFrom("leadership").select("term").executeTakeFirstOrThrow()).term;
}

/** Keeps the leadership, or takes it when it is free or its holder has fallen silent. */
export async function campaign(hub: Hub): Promise<"idle" | undefined> {
  const me = candidateOf(hub);
  const { term, holder, beat } = await hub.db.selectFrom("leadership").selectAll().executeTakeFirstOrThrow();
  const alone = hub.dialect === "sqlite";
  const leading = holder === me.name;
  me.term = leading ? term : undefined;
  if (me.watched?.beat !== beat) me.watched = { beat, sinceMs: hub.clock.elapsed() };
  const vacant = alone || holder === null || hub.clock.elapsed() - me.watched.sinceMs >= LEASE_MS;
  if (leading && alone) return "idle";
  if (!leading && !vacant) return undefined;

  me.term = await hub.write(LEADERSHIP, async (tx) => {
    const won = await tx.db
      .updateTable("leadership")
      .set({ term: leading ? term : term + 1, holder: me.name, beat: beat + 1 })
      .where("term", "=", term)
      .where("beat", "=", beat)
      .returning("term")
      .executeTakeFirst();
    if (won && !leading) tx.wake(ROLLOUTS_TOPIC);
    return won?.term;
  });
  if (!leading && me.term !== undefined) hub.log.info(`This hub leads rollouts, in term ${me.term}.`);
  return undefined;
}

/** Lets another hub take over at once. */
export async function resign(hub: Hub): Promise<void> {
  const me = candidateOf(hub);
  if (me.term === undefined) return;
  me.term = undefined;
  await hub.write(LEADERSHIP, (tx) =>
    tx.db.updateTable("leadership").set({ holder: null }).where("holder", "=", me.name).execute(),
  );
}
