import { formatAge } from "../../core/duration.ts";
import { Failure, messageOf } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { CLOCK_SLACK_MS } from "../../platform/clock.ts";
import { withFound } from "../../protocol/images.ts";
import { type ImageList, imageApi } from "../../protocol/routes/images.ts";
import { nodeImageApi } from "../../protocol/routes/node-images.ts";
import { inScope, type OperatorCaller, requireScope, sees } from "../auth/caller.ts";
import { route } from "../http/route.ts";
import type { Hub, Module } from "../hub.ts";
import type { Terms } from "../reconcile/desired.ts";
import { readPins, writePins } from "../reconcile/pins.ts";
import { afterReview } from "../reconcile/review-gate.ts";
import type { Rules } from "../reconcile/spec.ts";
import { topics } from "../store/bus.ts";
import { envLock, requireEnv, requireStack } from "../store/lookup.ts";
import { setsOf } from "./sets.ts";
import { shippingRoutes } from "./shipping.ts";
import { byUrgency, imageViews } from "./views.ts";
import { ask, isOnTimer, quietMs, readWatch, type StackKey, takeAnswers, tend } from "./watch.ts";

const TEND_MS = 5000;
/** Longer than a node waits for a registry, and short enough for any proxy. */
const ANSWER_MS = 30_000;
const STACKS_PER_LOOK = 100;

const pin = route(
  nodeImageApi.pin,
  async ({ hub, caller: { nodeId: node_id, envId }, params: { stack: name }, body }) => {
    const spec = await hub.db
      .selectFrom("node_specs")
      .select(["generation", "terms"])
      .where((eb) => eb.and({ node_id, stack: name }))
      .executeTakeFirst();
    const { images }: Terms = JSON.parse(spec?.terms ?? "{}");
    if (images === undefined || spec?.generation !== body.generation)
      throw new Failure("NOT_FOUND", `${node_id} has no such spec of ${name}.`);
    const stack = { envId, name };
    // A whole fleet finds the same at once, and only the first has anything to write.
    const known = await readPins(hub.db, stack, { images });
    if (withFound(known, body.found) === known) return { pins: known };
    return hub.write(envLock(envId), async (tx) => {
      const pins = withFound(await readPins(tx.db, stack, { images }), body.found);
      await writePins(tx, stack, images, pins);
      return { pins };
    });
  },
);

const tags = route(nodeImageApi.tags, ({ hub, caller: { nodeId, envId }, params: { stack }, body }) =>
  hub.write(envLock(envId), (tx) => takeAnswers(hub, tx, { env_id: envId, stack }, nodeId, body)),
);

type Scope = { readonly env?: string | undefined; readonly stack?: string | undefined };
type Visible = StackKey & { readonly rules: Rules | undefined };

async function visibleStacks(
  { db }: Hub,
  caller: OperatorCaller,
  { env, stack }: Scope,
  has = sees,
): Promise<Visible[]> {
  requireScope(caller, env, stack);
  if (env) await (stack ? requireStack(db, env, stack) : requireEnv(db, env));
  const rows = await db
    .selectFrom("stacks")
    .select(["env_id", "stack", "spec"])
    .where((eb) => eb.and({ env_id: env, stack }))
    .execute();
  return rows
    .filter((row) => has(caller, row.env_id, row.stack))
    .map(({ spec, ...key }) => ({ ...key, rules: JSON.parse(spec).rules }));
}

async function listOf(hub: Hub, stacks: readonly Visible[], warnings: string[] = []): Promise<ImageList> {
  const images: ImageList["images"] = [];
  for (const stack of stacks) images.push(...(await imageViews(hub.db, stack, stack.rules)));
  return { now: hub.clock.now(), images: images.sort(byUrgency), warnings };
}

const list = route(imageApi.list, async ({ hub, caller, query }) =>
  listOf(hub, await visibleStacks(hub, caller, query)),
);

const check = route(imageApi.check, async ({ hub, caller, body, request: { signal } }) => {
  const stacks = await visibleStacks(hub, caller, body, inScope);
  const warnings: string[] = [];
  for (const stack of stacks) {
    const problem = await askNow(hub, stack);
    if (problem) warnings.push(`${stack.stack} in ${stack.env_id} was not checked: ${problem}.`);
  }
  const wanted = new Set(stacks.map(({ env_id, stack }) => `${env_id} ${stack}`));
  const unanswered = async () => {
    const rows = await hub.db
      .selectFrom("node_stacks as o")
      .innerJoin("nodes as n", "n.node_id", "o.node_id")
      .select(["o.env_id", "o.stack", "n.host"])
      .where("check_images", "is not", null)
      .execute();
    return rows.filter(({ env_id, stack }) => wanted.has(`${env_id} ${stack}`));
  };
  const left = await hub.bus.poll(topics.images, { timeoutMs: ANSWER_MS, signal }, unanswered, (rows) =>
    rows.every(({ host }) => isOnTimer(host)),
  );
  const names = someOf([...new Set(left.map(({ stack }) => stack))].sort());
  if (left.length > 0) warnings.push(`No answer yet for ${names}. A node on the timer gives it with its next tick.`);
  return listOf(hub, stacks, warnings);
});

/** Gives the reason if a stack that is watched cannot be asked for. */
async function askNow(hub: Hub, key: Visible): Promise<string | undefined> {
  if (!(await readWatch(hub.db, key))) return undefined;
  return hub.write(envLock(key.env_id), async (tx) => {
    const watch = await readWatch(tx.db, key);
    const all = await setsOf(tx.db, { envId: key.env_id, name: key.stack, revisions: new Map() }, key.rules);
    const sets = all.filter(({ policy, pins }) => policy !== "off" && Object.values(pins).some(({ digest }) => digest));
    if (!watch || sets.length === 0) return undefined;
    const leftMs = quietMs(JSON.parse(watch.seen), tx.now);
    if (leftMs > 0) return `a registry wants no questions for another ${formatAge(leftMs)}`;
    const { isAsked } = await ask(hub, tx, { ...watch, misses: 0 }, sets);
    return isAsked ? undefined : "no node that runs it is online and knows how to ask";
  });
}

const tendDue = afterReview(async (hub): Promise<"idle" | undefined> => {
  const now = hub.clock.now();
  // A time beyond that was set by a wrong clock, or under a longer `image_check_s`.
  const furthest = now + hub.settings.limits.image_check_s * 1000 + CLOCK_SLACK_MS;
  const watches = await hub.db
    .selectFrom("image_watches")
    .select(["env_id", "stack", "due_at"])
    .where((eb) => eb.or([eb("due_at", "<=", now + 3 * TEND_MS), eb("due_at", ">", furthest)]))
    .orderBy("due_at")
    .limit(STACKS_PER_LOOK)
    .execute();
  if (watches.length === 0 || hub.room?.isFull()) return "idle";
  for (const watch of watches.filter(({ due_at }) => due_at <= now || due_at > furthest)) {
    await hub
      .write(envLock(watch.env_id), (tx) => tend(hub, tx, watch))
      .catch((error) => hub.log.warn(`The images of ${watch.stack} could not be looked after: ${messageOf(error)}`));
  }
  return undefined;
});

export const imagesModule: Module = {
  routes: [pin, tags, list, check, ...shippingRoutes],
  async start(hub) {
    hub.every("Watching images", { pauseMs: TEND_MS, topic: topics.images }, () => tendDue(hub));
  },
};
