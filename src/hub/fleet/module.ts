import { sha256 } from "../../core/canonical-json.ts";
import { VERSION } from "../../core/version.ts";
import type { NodeDetail, NodeStackView, NodeView } from "../../protocol/fleet.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { failuresOf, type NodeReport } from "../../protocol/standing.ts";
import {
  inScope,
  nodeFilter,
  type OperatorCaller,
  requireReach,
  requireScope,
  seenNodes,
  sees,
} from "../auth/caller.ts";
import { readDrift } from "../declared/drift.ts";
import { route } from "../http/route.ts";
import type { Hub, Module } from "../hub.ts";
import { unfinishedRollouts } from "../rollouts/latest.ts";
import { vaultWarnings } from "../secrets/outside-access.ts";
import { logsOf, readStatus } from "../status/status.ts";
import { hubWarnings } from "../storage.ts";
import { topics } from "../store/bus.ts";
import { requireEnv, requireNode, requireStack } from "../store/lookup.ts";
import { withCommits } from "./commits.ts";
import { readEvents } from "./events.ts";
import { historyOf } from "./history.ts";
import { stackSummaries } from "./summaries.ts";
import { nodeStackViews, nodeViews } from "./views.ts";

const REPORTS_SHOWN = 50;

async function checkScope(
  hub: Hub,
  caller: OperatorCaller,
  { env, stack }: { env?: string; stack?: string },
): Promise<void> {
  requireScope(caller, env, stack);
  if (env) await requireEnv(hub.db, env);
}

async function visibleNodes(
  hub: Hub,
  caller: OperatorCaller,
  query: { env?: string; stack?: string },
): Promise<NodeView[]> {
  await checkScope(hub, caller, query);
  return (await nodeViews(hub, { env_id: query.env })).filter(await seenNodes(hub.db, caller));
}

const nodes = route(fleetApi.listNodes, async ({ hub, caller, query }) => ({
  now: hub.clock.now(),
  hub_version: VERSION,
  nodes: await visibleNodes(hub, caller, query),
}));

const node = route(
  fleetApi.showNode,
  async ({ hub, caller, query, params: { node: node_id } }): Promise<NodeDetail> => {
    requireScope(caller, (await requireNode(hub.db, node_id)).env_id);
    // A node without the token's stacks is the environment's business.
    if (!(await nodeFilter(hub.db, caller))(node_id)) requireReach(caller, "env");
    const views = await nodeViews(hub, { node_id });
    const all = await withCommits(hub.db, await nodeStackViews(hub, views, { node_id }));
    const stacks = all.filter((view) => inScope(caller, null, view.stack));
    const observed = await hub.db
      .selectFrom("node_stacks")
      .select(["stack", "status"])
      .where("node_id", "=", node_id)
      .execute();
    const statuses = new Map(observed.map((row) => [row.stack, readStatus(row.status)]));
    const visible = hub.db
      .selectFrom("reports")
      .where("node_id", "=", node_id)
      .$if(caller.stacks.length > 0, (select) => select.where("stack", "in", caller.stacks))
      .where((eb) => eb.and({ stack: query.stack, id: query.report }))
      .orderBy("id", "desc");
    const latest = (await visible.select("id").limit(REPORTS_SHOWN).execute()).map(({ id }) => id);
    const reports = await visible
      .select(["id", "at", "body", "log_tail"])
      .where("id", "in", [0, ...latest, ...[...statuses.values()].flatMap(logsOf)])
      .execute();
    const whole: NodeReport[] = reports.map(({ body, ...rest }) => ({ ...JSON.parse(body), ...rest }));
    return {
      now: hub.clock.now(),
      node: views[0] as NodeView,
      stacks: stacks.map((view) => ({ ...view, containers: statuses.get(view.stack)?.containers ?? null })),
      reports: query.logs ? withLogsOfFailures(stacks, whole) : whole,
    };
  },
);

/** Fifty logs are megabytes, which is too much for a page that asks every few seconds. */
function withLogsOfFailures(stacks: readonly NodeStackView[], reports: readonly NodeReport[]): NodeReport[] {
  const needed = new Set(
    stacks.map((view) => failuresOf(view, reports)).flatMap(({ report, illness }) => [report, illness]),
  );
  return reports.map((report) => (needed.has(report) ? report : { ...report, log_tail: "" }));
}

const fleet = route(fleetApi.fleet, async ({ hub, caller, query }) => {
  const visible = await visibleNodes(hub, caller, query);
  const stacks = await nodeStackViews(hub, visible, { env_id: query.env, stack: query.stack });
  return {
    now: hub.clock.now(),
    warnings: [...(await hubWarnings(hub)), ...vaultWarnings(hub)],
    drift: await readDrift(hub.db, caller, query),
    nodes: visible,
    stacks: await withCommits(
      hub.db,
      stacks.filter((view) => sees(caller, view.env_id, view.stack)),
    ),
  };
});

const stackList = route(fleetApi.listStacks, async ({ hub, caller, query }) => {
  const views = await nodeStackViews(hub, await visibleNodes(hub, caller, query), { env_id: query.env });
  const everywhere = await stackSummaries(hub, views, await unfinishedRollouts(hub.db));
  const all = everywhere.filter(({ env_id }) => env_id === (query.env ?? env_id));
  return { stacks: all.filter(({ env_id, stack }) => sees(caller, env_id, stack)) };
});

const progress = route(fleetApi.progress, async ({ hub, params: { env, stack }, query, request: { signal } }) => {
  await requireStack(hub.db, env, stack);
  const timeoutMs = Math.min(query.wait_s, hub.settings.limits.long_poll_s) * 1000;
  const read = async () => {
    const managed = (await nodeViews(hub, { env_id: env })).filter(({ state }) => state !== "revoked");
    const views = await nodeStackViews(hub, managed, { env_id: env, stack });
    return {
      cursor: sha256(JSON.stringify(views.map(({ seen_at: _, ...rest }) => rest))).slice(0, 32),
      nodes: views,
    };
  };
  return hub.bus.poll(topics.stack(env, stack), { timeoutMs, signal }, read, ({ cursor }) => cursor !== query.cursor);
});

const history = route(fleetApi.history, async ({ hub, params: { env, stack } }) => {
  await requireStack(hub.db, env, stack);
  return { now: hub.clock.now(), changes: await historyOf(hub.db, env, stack) };
});

const events = route(fleetApi.events, async ({ hub, caller, query, request: { signal } }) => {
  await checkScope(hub, caller, query);
  const timeoutMs = Math.min(query.wait_s, hub.settings.limits.long_poll_s) * 1000;
  const found = await hub.bus.poll(
    topics.events,
    { timeoutMs, signal },
    () => readEvents(hub.db, caller, query),
    (page) => page.events.length > 0,
  );
  return { now: hub.clock.now(), ...found };
});

/** What an operator can look at. */
export const fleetModule: Module = { routes: [nodes, node, fleet, stackList, progress, history, events] };
