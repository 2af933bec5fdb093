// The watch on a stack's tags. The hub has neither the stack's credentials nor its nodes' routes, so it has a node ask.
import { sql } from "kysely";
import { PINS_FEATURE } from "../../bundle/features.ts";
import { isFailure } from "../../core/failure.ts";
import { shortDigest } from "../../core/text.ts";
import type { Pins } from "../../protocol/images.ts";
import type { TagAnswers } from "../../protocol/routes/node-images.ts";
import type { Hub } from "../hub.ts";
import { isOnline, seenAt } from "../nodes/presence.ts";
import { fixedIn } from "../reconcile/pins.ts";
import { isUpdate } from "../reconcile/revision.ts";
import { openStack, type Stack } from "../reconcile/stack.ts";
import { openRollout } from "../rollouts/records.ts";
import { supportsOf } from "../status/agent-features.ts";
import { attemptAt } from "../status/status.ts";
import { topics } from "../store/bus.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { type PinSet, type Seen, setsOf, type Update, updatesOf } from "./sets.ts";
import type { ImageTables } from "./tables.ts";
import { revertFailed, takeUpdates } from "./update.ts";

export type Watch = ImageTables["image_watches"];
export type StackKey = Pick<Watch, "env_id" | "stack">;

/** While an update is on its way, or held up. */
const LOOK_AGAIN_MS = 10_000;
const RETRY_MS = 3_600_000;
/** So many nodes are tried one after the other, before the next has to wait. */
const NODES_TRIED = 3;
const REMEMBERED = { updates: 200, checks: 8 };

export function readWatch(db: Db, { env_id, stack }: StackKey): Promise<Watch | undefined> {
  return db
    .selectFrom("image_watches")
    .selectAll()
    .where((eb) => eb.and({ env_id, stack }))
    .executeTakeFirst();
}

async function amendWatch({ db }: Tx, { env_id, stack }: StackKey, changes: Partial<Watch>): Promise<void> {
  await db
    .updateTable("image_watches")
    .set(changes)
    .where((eb) => eb.and({ env_id, stack }))
    .execute();
}

/** Acts on what is known of the stack's tags, and has them asked for when that is due. */
export async function tend(hub: Hub, tx: Tx, key: StackKey): Promise<void> {
  const stack = await openStack(tx, key.env_id, key.stack);
  const watch = await readWatch(tx.db, key);
  if (!watch) return;
  const setsNow = (): Promise<PinSet[]> => setsOf(tx.db, stack, stack.spec.rules);
  const isRolling = (await openRollout(tx.db, key.env_id, key.stack)) !== undefined;
  if (!isRolling) for (const set of await setsNow()) if (set.isPending) await revertFailed(tx, stack, set);

  const sets = await setsNow();
  const before: Seen = JSON.parse(watch.seen);
  const failed = isRolling ? before.failed : latest(before.failed, await leftBehind(tx, key, sets));
  const watched = sets.filter(({ policy }) => policy !== "off");
  const updates = new Map(watched.map((set) => [set, updatesOf(set, { ...before, failed })]));
  const taken = new Map(
    [...updates]
      .map(([set, all]) => [set, all.filter(({ remedy }) => !remedy)] as const)
      .filter(([, all]) => all.length > 0),
  );
  const obstacle = taken.size > 0 && !isRolling ? await take(hub, tx, stack, taken) : undefined;
  const untold = [...updates.values()]
    .flat()
    .filter((one) => !before.told?.includes(one.key) && !one.hasFailed && (one.remedy ?? obstacle));
  for (const { tag, digest, remedy = obstacle } of new Map(untold.map((one) => [one.key, one])).values()) {
    const detail = `A newer ${tag} exists (${shortDigest(digest)}). ${remedy}`;
    tx.event({ actor: "hub", envId: key.env_id, stack: key.stack, kind: "image.outdated", detail });
  }
  const seen = JSON.stringify({
    ...before,
    failed,
    told: latest(
      before.told,
      untold.map((one) => one.key),
    ),
  });

  const everyMs = hub.settings.limits.image_check_s * 1000;
  // A time that is further ahead was set by a wrong clock, or under a longer `image_check_s`.
  let check_at = Math.min(watch.check_at || tx.now + everyMs, tx.now + Math.max(everyMs, quietMs(before, tx.now)));
  if (check_at <= tx.now) check_at = (await ask(hub, tx, watch, watched)).checkAt;
  const isBusy = taken.size > 0 || sets.some(({ revision, isPending }) => isPending && isUpdate(revision));
  await amendWatch(tx, key, {
    seen,
    check_at,
    due_at: Math.min(check_at, tx.now + (isBusy ? LOOK_AGAIN_MS : everyMs)),
  });
}

function latest(known: readonly string[] = [], added: readonly string[]): string[] {
  return [...new Set([...known, ...added])].slice(-REMEMBERED.updates);
}

export function quietMs({ quiet_until = 0 }: Seen, now: number): number {
  return quiet_until - now > 86_400_000 ? 0 : Math.max(0, quiet_until - now);
}

/** The digests of later pins than a set's, which no node has any more: they failed, or someone rolled them back. */
async function leftBehind({ db }: Tx, { env_id, stack }: StackKey, sets: readonly PinSet[]): Promise<string[]> {
  if (sets.length === 0) return [];
  const rows = await db
    .selectFrom("image_pins")
    .select(["id", "pins"])
    .where((eb) => eb.and({ env_id, stack }))
    .where("id", ">", Math.max(...sets.map(({ id }) => id)))
    .execute();
  const keysOf = (pins: Pins): string[] => Object.entries(fixedIn(pins)).map(([tag, { digest }]) => `${tag}@${digest}`);
  const running = new Set(sets.flatMap(({ pins }) => keysOf(pins)));
  return rows.flatMap(({ pins }) => keysOf(JSON.parse(pins))).filter((key) => !running.has(key));
}

/** Gives what stands in the way, if something does. */
async function take(
  hub: Hub,
  tx: Tx,
  stack: Stack,
  updates: ReadonlyMap<PinSet, readonly Update[]>,
): Promise<string | undefined> {
  if (stack.spec.frozen) return "It is taken once the stack is no longer frozen.";
  const isBroken = ({ spec, status }: Stack["nodes"][number]): boolean =>
    spec?.revision != null &&
    attemptAt(spec, status)?.state === "failed" &&
    !stack.revisions.get(spec.revision)?.automatic;
  if (stack.nodes.some(isBroken)) return "It is taken once the stack's failed deploy is mended or rolled back.";
  // A refusal can come halfway, and must not cost the rest of the transaction.
  await sql`savepoint image_update`.execute(tx.db);
  try {
    return void (await takeUpdates(hub, tx, stack, updates));
  } catch (error) {
    if (!isFailure(error)) throw error;
    await sql`rollback to savepoint image_update`.execute(tx.db);
    return `It cannot be taken yet. ${error.detail}`;
  }
}

/** Such a node answers only with its next tick. */
export function isOnTimer(host: string | null): boolean {
  return Boolean(JSON.parse(host ?? "{}").interval_s);
}

/** Has one node for each set ask the registries. After one that could not, the next is asked. */
export async function ask(
  hub: Hub,
  tx: Tx,
  watch: Watch,
  sets: readonly PinSet[],
): Promise<{ isAsked: boolean; checkAt: number }> {
  const { env_id, stack, misses } = watch;
  const wanted = sets.filter(({ pins }) => Object.keys(fixedIn(pins)).length > 0);
  const rows = await tx.db
    .selectFrom("node_specs as a")
    .innerJoin("nodes as n", "n.node_id", "a.node_id")
    .innerJoin("node_stacks as o", (on) =>
      on.onRef("o.node_id", "=", "a.node_id").onRef("o.stack", "=", "a.stack").onRef("o.running_sha", "=", "a.sha"),
    )
    .leftJoin("presence as p", "p.node_id", "a.node_id")
    .select(["a.node_id", "a.revision", "n.host", "p.seen_at"])
    .where((eb) => eb.and({ "a.env_id": env_id, "a.stack": stack }))
    .where("o.released_generation", "is", null)
    .orderBy("a.node_id")
    .execute();
  const able = rows
    .filter(
      ({ node_id, seen_at, host }) =>
        supportsOf(host).includes(PINS_FEATURE) && isOnline(hub, seenAt(hub, node_id, seen_at), host),
    )
    .map(({ node_id, revision, host }) => ({ node_id, revision, isDaemon: !isOnTimer(host) }))
    .sort((a, b) => Number(b.isDaemon) - Number(a.isDaemon));
  const nodes = wanted.flatMap(({ revision }) => {
    const having = able.filter((node) => node.revision === revision.id);
    return having[misses % having.length] ?? [];
  });
  const ofStack = tx.db.updateTable("node_stacks").where((eb) => eb.and({ env_id, stack }));
  await ofStack.where("check_images", "is not", null).set({ check_images: null }).execute();
  for (const { node_id } of nodes) {
    await ofStack.where("node_id", "=", node_id).set({ check_images: tx.now }).execute();
    tx.wake(topics.node(node_id));
  }
  const everyMs = hub.settings.limits.image_check_s * 1000;
  const checkAt = tx.now + (wanted.length > 0 ? Math.min(everyMs, RETRY_MS) : everyMs);
  await amendWatch(tx, watch, {
    check_at: checkAt,
    due_at: Math.min(watch.due_at, checkAt),
    misses: misses + Number(nodes.length > 0),
  });
  return { isAsked: nodes.length > 0, checkAt };
}

/** Takes a node's answer, if it was asked, and acts on it. */
export async function takeAnswers(
  hub: Hub,
  tx: Tx,
  key: StackKey,
  node_id: string,
  { asked, tags, retry_after_s }: TagAnswers,
): Promise<void> {
  const { stack } = key;
  const wasAsked = await tx.db
    .updateTable("node_stacks")
    .set({ check_images: null })
    .where((eb) => eb.and({ node_id, stack, check_images: Math.trunc(asked) }))
    .returning("node_id")
    .executeTakeFirst();
  const [watch, opened] = [await readWatch(tx.db, key), await openStack(tx, key.env_id, stack, [node_id])];
  const spec = opened.nodes[0]?.spec;
  if (!wasAsked || !watch) return;
  tx.wake(topics.images);
  // It may have asked before the tags of its present spec were looked at.
  if (spec?.terms.images === undefined || spec.givenAt > asked)
    return amendWatch(tx, key, { check_at: tx.now, due_at: tx.now });

  const seen: Seen = JSON.parse(watch.seen);
  const others = Object.entries(seen.checks ?? {}).filter(([id]) => Number(id) !== spec.terms.images);
  const checks = Object.fromEntries([
    ...others.slice(1 - REMEMBERED.checks),
    [spec.terms.images, { at: tx.now, tags }],
  ]);
  const everyMs = hub.settings.limits.image_check_s * 1000;
  const quiet_until = retry_after_s === undefined ? undefined : tx.now + Math.ceil(retry_after_s * 1000);
  const isMiss = Object.values(tags).some(({ away }) => away);
  const retryAt = watch.misses < NODES_TRIED ? tx.now : tx.now + Math.min(everyMs, RETRY_MS);
  await amendWatch(tx, key, {
    seen: JSON.stringify({ ...seen, checks, quiet_until }),
    check_at: quiet_until ?? (isMiss ? retryAt : tx.now + everyMs),
    misses: isMiss ? watch.misses : 0,
  });
  await tend(hub, tx, key);
}
