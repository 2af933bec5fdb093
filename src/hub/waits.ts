// Whether the gates in a node's spec are open now. The hub judges windows, by its own clock, and needs on other nodes.
import { someOf } from "../core/text.ts";
import { timezoneProblem } from "../platform/cron.ts";
import { windowWait } from "../platform/window.ts";
import { NEED_STATES, needWait, type Wait, type Window } from "../protocol/rules.ts";
import type { Hub } from "./hub.ts";
import { isOnline, seenAt } from "./nodes/presence.ts";
import type { Terms } from "./reconcile/desired.ts";
import type { Stack } from "./reconcile/stack.ts";
import { attemptAt, readStatus, runsSpec, type SpecKey, type StatusRecord } from "./status/status.ts";
import { batches } from "./store/batches.ts";
import type { Db } from "./store/transaction.ts";

/** A spec that its node has yet to carry out. */
export interface Pending {
  readonly envId: string;
  readonly stack: string;
  readonly nodeId: string;
  readonly timezone: string | null | undefined;
  readonly generation: number;
  readonly givenAt: number;
  readonly terms: Terms;
}

/** `byNode` are the needs that are on the same node, if that looks at them itself. */
export type Judge = (pending: Pending, byNode?: readonly string[]) => Promise<Wait | undefined>;

const NO_ZONE: Wait = {
  code: "WINDOW_CLOSED",
  detail:
    "Waits for its window, but the node has not told its time zone. Upgrade tugd there, or set the zone with timedatectl.",
};

export function hasGates({ window, needs }: Terms): boolean {
  return window !== undefined || needs !== undefined;
}

/** It reads each fact once, so it is for one look at the fleet. */
export function waitJudge(hub: Hub, db: Db): Judge {
  const known = new Map<string, unknown>();
  const once = <T>(key: unknown[], make: () => T): T => {
    const text = JSON.stringify(key);
    if (!known.has(text)) known.set(text, make());
    return known.get(text) as T;
  };
  return async (pending, byNode = []) => {
    const { envId, nodeId, timezone, terms } = pending;
    const { window, needs = [] } = terms;
    const closed = window && once([window, timezone], () => closedOn(window, timezone, hub.clock.now()));
    if (closed && !(await ranBefore(db, pending))) return closed;
    for (const need of needs) {
      const course = await once(["course", envId, need], () => courseOf(db, envId, need));
      if (course.isRollingOut) return needWait(need, "is being rolled out");
      if (course.takenBackAt > pending.givenAt)
        return needWait(need, `was taken back since this change was made. Publish ${need} or ${pending.stack} again`);
      if (byNode.includes(need)) continue;
      const all = await once(["nodes", envId, need], () => instancesOf(hub, db, envId, need));
      // A site with a database of its own does not wait for those of the other sites.
      const own = all.get(nodeId);
      const why = own ? unmetBy([own]) : once(["why", envId, need], () => unmetBy([...all.values()]));
      if (why) return needWait(need, why);
    }
    return undefined;
  };
}

export function closedOn(window: Window, timezone: Pending["timezone"], now: number): Wait | undefined {
  if (!window.node_time) return windowWait(window, now);
  return timezone && !timezoneProblem(timezone) ? windowWait(window, now, timezone) : NO_ZONE;
}

/** To bring back what a node has lost is a repair. */
async function ranBefore(db: Db, { nodeId: node_id, stack, generation }: Pending): Promise<boolean> {
  const applied = db.selectFrom("applied_releases").select("sha");
  return (await applied.where((eb) => eb.and({ node_id, stack, generation })).executeTakeFirst()) !== undefined;
}

/** A stack that went back is healthy, but may lack what a change that was made beside it counts on. */
async function courseOf(
  db: Db,
  env_id: string,
  stack: string,
): Promise<{ isRollingOut: boolean; takenBackAt: number }> {
  const open = await db
    .selectFrom("rollouts")
    .select("id")
    .where((eb) => eb.and({ env_id, stack }))
    .where("ended_at", "is", null)
    .where("outcome", "is", null)
    .executeTakeFirst();
  const [last, undone] = await db
    .selectFrom("changes")
    .select(["kind", "actor", "at"])
    .where((eb) => eb.and({ env_id, stack }))
    .where("kind", "!=", "join")
    .orderBy("generation", "desc")
    .limit(2)
    .execute();
  // Nobody counts on an image that the hub took by itself.
  const wentBack = (last?.kind === "rollback" || last?.kind === "rollout") && undone?.actor !== "hub";
  return { isRollingOut: open !== undefined, takenBackAt: wentBack ? last.at : 0 };
}

interface Instance {
  readonly nodeId: string;
  readonly state: keyof typeof NEED_STATES | "silent" | "healthy";
}

async function instancesOf(hub: Hub, db: Db, envId: string, stack: string): Promise<Map<string, Instance>> {
  const rows = await db
    .selectFrom("node_specs as a")
    .innerJoin("nodes as n", "n.node_id", "a.node_id")
    .leftJoin("presence as p", "p.node_id", "a.node_id")
    .leftJoin("node_stacks as o", (on) => on.onRef("o.node_id", "=", "a.node_id").onRef("o.stack", "=", "a.stack"))
    .select(["a.node_id", "a.sha", "a.generation", "a.hold", "n.host", "p.seen_at", "o.status"])
    .where((eb) => eb.and({ "a.env_id": envId, "a.stack": stack, "a.action": "apply" }))
    .where("o.released_generation", "is", null)
    .orderBy("a.node_id")
    .execute();
  return new Map(
    rows
      .filter(({ hold }) => hold !== "placement")
      .map((row) => {
        const online = isOnline(hub, seenAt(hub, row.node_id, row.seen_at), row.host);
        return [row.node_id, { nodeId: row.node_id, state: stateOf(row, readStatus(row.status), online) }];
      }),
  );
}

function stateOf(spec: SpecKey, status: StatusRecord, online: boolean): Instance["state"] {
  if (!runsSpec(spec, status)) return attemptAt(spec, status)?.state === "failed" ? "failed" : "pending";
  if (!online) return "silent";
  return status.running?.health === "healthy" ? "healthy" : "unwell";
}

/** An offline node that has its spec is passed over, as long as another is healthy. */
function unmetBy(instances: readonly Instance[]): string | undefined {
  if (instances.length === 0) return "runs on no node";
  const having = (wanted: Instance["state"]): string[] =>
    instances.flatMap(({ nodeId, state }) => (state === wanted ? nodeId : []));
  const state = (["failed", "unwell", "pending"] as const).find((one) => having(one).length > 0);
  if (state) return `${NEED_STATES[state]} on ${someOf(having(state))}`;
  return having("healthy").length > 0 ? undefined : `is offline on ${someOf(having("silent"))}`;
}

/** Whether the spec's gates are still ahead of its node: it has neither begun with it nor got to its end. */
export function isAtGates(spec: SpecKey, status: StatusRecord): boolean {
  const state = attemptAt(spec, status)?.state;
  return spec.sha !== null && (state === undefined || state === "waiting" || state === "held");
}

/** Why the stack's nodes wait, by node. The members of a lockstep may be preparing meanwhile. */
export async function waitsIn(hub: Hub, db: Db, { envId, name, nodes }: Stack): Promise<Map<string, Wait>> {
  const gated = nodes.flatMap(({ id, spec, status }) =>
    spec && hasGates(spec.terms) && (spec.hold === "lockstep" || isAtGates(spec, status)) ? { id, spec } : [],
  );
  const judge = waitJudge(hub, db);
  const waits = new Map<string, Wait>();
  for (const batch of batches(gated)) {
    const ids = batch.map(({ id }) => id);
    const rows = await db.selectFrom("nodes").select(["node_id", "host"]).where("node_id", "in", ids).execute();
    const zones = new Map(rows.map(({ node_id, host }) => [node_id, JSON.parse(host ?? "{}").timezone]));
    for (const { id: nodeId, spec } of batch) {
      const wait = await judge({ ...spec, envId, stack: name, nodeId, timezone: zones.get(nodeId) });
      if (wait) waits.set(nodeId, wait);
    }
  }
  return waits;
}

const REASONS_TOLD = 10;

/** The same for whoever has just changed the stack, with one line for each reason. */
export async function waitNotes(hub: Hub, db: Db, stack: Stack): Promise<string[]> {
  const nodesBy = new Map<string, string[]>();
  for (const [nodeId, { code, detail }] of await waitsIn(hub, db, stack)) {
    const reason = code === "WINDOW_CLOSED" ? `${detail} --now goes ahead without it.` : detail;
    if (!nodesBy.get(reason)?.push(nodeId)) nodesBy.set(reason, [nodeId]);
  }
  return [...nodesBy]
    .slice(0, REASONS_TOLD)
    .map(([reason, nodeIds]) => `${stack.name} on ${someOf(nodeIds)}: ${reason}`);
}
