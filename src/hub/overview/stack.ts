import type { Manifest } from "../../bundle/manifest.ts";
import type { NodeStackView } from "../../protocol/fleet.ts";
import type { Overview } from "../../protocol/overview.ts";
import { overviewApi } from "../../protocol/routes/overview.ts";
import { type OperatorCaller, sees } from "../auth/caller.ts";
import { readDrift } from "../declared/drift.ts";
import { withCommits } from "../fleet/commits.ts";
import { keepMsFor } from "../fleet/reading.ts";
import { nodeStackViews, nodeViews } from "../fleet/views.ts";
import { route } from "../http/route.ts";
import { type Hub, perHub } from "../hub.ts";
import { versionOf } from "../reconcile/version.ts";
import { summaryOf } from "../rollouts/status.ts";
import { maySeeSecret } from "../secrets/limited-inputs.ts";
import { readStatus } from "../status/status.ts";
import { requireEnv, requireStack } from "../store/lookup.ts";
import type { Db } from "../store/transaction.ts";

const NODES_SHOWN = 20;
const RELEASES_SHOWN = 5;

interface Key {
  readonly env_id: string;
  readonly stack: string;
}

interface Reading {
  readonly views: readonly NodeStackView[];
  readonly drift: string | undefined;
}

const keptOf = perHub(() => new Map<string, { reading: Promise<Reading>; untilMs: number }>());

export const stackRoute = route(overviewApi.stack, async ({ hub, caller, params: { env: env_id, stack }, query }) => {
  const { db } = hub;
  const key = { env_id, stack };
  // First, so that what is shown beside a version is never older than that.
  const version = await versionOf(db, env_id, stack);
  const elsewhere = await versionsElsewhere(db, caller, key);
  const { views, drift } = await sharedReading(hub, caller, key, version);
  if (views.length === 0) await requireStack(db, env_id, stack);
  const row = await db
    .selectFrom("stacks")
    .select("frozen")
    .where((eb) => eb.and(key))
    .executeTakeFirst();
  const isAsked = ({ node_id }: { node_id: string }): boolean => node_id === query.node;
  const shown = [...views.filter(isAsked), ...views.filter((view) => !isAsked(view))].slice(0, NODES_SHOWN);
  const statuses = await db
    .selectFrom("node_stacks")
    .select(["node_id", "status"])
    .where("stack", "=", stack)
    .where("node_id", "in", ["", ...shown.map(({ node_id }) => node_id)])
    .execute();
  const containersOf = (nodeId: string) =>
    readStatus(statuses.find(({ node_id }) => node_id === nodeId)?.status).containers;
  const actions = tally(views.map(({ action }) => action));
  return {
    now: hub.clock.now(),
    version,
    published: row !== undefined,
    frozen: row?.frozen === 1,
    production: (await requireEnv(db, env_id)).production === 1,
    states: Object.fromEntries(tally(views.map(({ state }) => state))),
    assigned: { apply: actions.get("apply") ?? 0, down: actions.get("down") ?? 0 },
    running: await releasesOf(
      db,
      key,
      views.map(({ running_sha }) => running_sha),
    ),
    coming: await releasesOf(
      db,
      key,
      views.map((view) => (view.desired_sha === view.running_sha ? null : view.desired_sha)),
    ),
    nodes: (await withCommits(db, shown)).map((view) => ({ ...view, containers: containersOf(view.node_id) ?? null })),
    rollout: await latestRollout(db, key),
    drift,
    ...asksOf(await latestManifest(db, key), caller),
    elsewhere,
  };
});

/** All who may see a stack see the same of it. A reading is never kept past its version. */
function sharedReading(hub: Hub, caller: OperatorCaller, key: Key, version: string): Promise<Reading> {
  const kept = keptOf(hub);
  for (const [name, { untilMs }] of kept) if (untilMs <= hub.clock.elapsed()) kept.delete(name);
  const name = `${key.env_id} ${key.stack} ${version}`;
  const known = kept.get(name);
  if (known) return known.reading;
  const read = async (): Promise<Reading> => {
    const nodes = await nodeViews(hub, { env_id: key.env_id });
    const views = await nodeStackViews(hub, nodes, key);
    const [drift] = await readDrift(hub.db, caller, { env: key.env_id, stack: key.stack });
    entry.untilMs = hub.clock.elapsed() + keepMsFor(nodes.length + views.length);
    return { views, drift: drift?.detail };
  };
  const entry = { reading: read(), untilMs: Number.POSITIVE_INFINITY };
  entry.reading.catch(() => kept.delete(name));
  kept.set(name, entry);
  return entry.reading;
}

function tally(names: readonly (string | null)[]): Map<string, number> {
  const counts = new Map<string, number>();
  for (const name of names) if (name !== null) counts.set(name, (counts.get(name) ?? 0) + 1);
  return counts;
}

async function releasesOf(db: Db, key: Key, shas: readonly (string | null)[]): Promise<Overview["running"]> {
  const releases: Overview["running"] = [];
  for (const [sha, nodes] of [...tally(shas)].sort(([, a], [, b]) => b - a).slice(0, RELEASES_SHOWN)) {
    const change = await db
      .selectFrom("changes")
      .select("git_commit")
      .where((eb) => eb.and({ ...key, sha }))
      .orderBy("generation", "desc")
      .limit(1)
      .executeTakeFirst();
    releases.push({ sha, nodes, commit: change?.git_commit ? JSON.parse(change.git_commit) : undefined });
  }
  return releases;
}

async function latestRollout(db: Db, key: Key): Promise<Overview["rollout"]> {
  const rollout = await db
    .selectFrom("rollouts")
    .selectAll()
    .where((eb) => eb.and(key))
    .orderBy((eb) => eb("ended_at", "is not", null))
    .orderBy("created_at", "desc")
    .limit(1)
    .executeTakeFirst();
  if (!rollout || rollout.ended_at === null) return rollout && summaryOf(rollout);
  const later = await db
    .selectFrom("changes")
    .select("generation")
    .where((eb) => eb.and(key))
    .where("kind", "!=", "join")
    .where("at", ">", rollout.ended_at)
    .executeTakeFirst();
  return later ? undefined : summaryOf(rollout);
}

async function latestManifest(db: Db, { env_id, stack }: Key): Promise<Manifest | undefined> {
  const row = await db
    .selectFrom("changes as c")
    .innerJoin("bundles as b", (on) => on.onRef("b.env_id", "=", "c.env_id").onRef("b.sha", "=", "c.sha"))
    .select("b.manifest")
    .where((eb) => eb.and({ "c.env_id": env_id, "c.stack": stack }))
    .orderBy("c.generation", "desc")
    .limit(1)
    .executeTakeFirst();
  return row && JSON.parse(row.manifest);
}

function asksOf(
  manifest: Manifest | undefined,
  caller: OperatorCaller,
): Pick<Overview, "vars" | "secrets" | "schedules" | "has_backup"> {
  const { vars = [], entries = [], schedules = {}, backup } = manifest ?? {};
  return {
    vars,
    secrets: entries
      .filter(({ path }) => maySeeSecret(caller, path))
      .map(({ path, key, var: name }) => ({ var: name, path, key })),
    schedules: Object.entries(schedules).map(([name, { service, cron, timezone }]) => ({
      name,
      service,
      cron,
      timezone,
    })),
    has_backup: backup !== undefined,
  };
}

async function versionsElsewhere(db: Db, caller: OperatorCaller, key: Key): Promise<Overview["elsewhere"]> {
  const envs = await db
    .selectFrom("environments")
    .select("env_id")
    .where("env_id", "!=", key.env_id)
    .orderBy("env_id")
    .execute();
  const having = await db.selectFrom("stacks").select("env_id").where("stack", "=", key.stack).execute();
  // Where it has never been, it has the version of any name that no stack has.
  const unpublished = await versionOf(db, "", "");
  const found: Overview["elsewhere"] = [];
  for (const { env_id } of envs.filter((env) => sees(caller, env.env_id, key.stack))) {
    const isThere = having.some((row) => row.env_id === env_id);
    found.push({ env_id, version: isThere ? await versionOf(db, env_id, key.stack) : unpublished });
  }
  return found;
}
