import { randomBytes } from "node:crypto";
import { Failure } from "../../core/failure.ts";
import { ID } from "../../core/names.ts";
import { readAddress } from "../../platform/notify/address.ts";
import { EMPTY_FEED, type Feed, type Item } from "../../platform/notify/feed.ts";
import { newMessageId } from "../../platform/notify/send.ts";
import { type ChannelView, notifyApi } from "../../protocol/routes/notify.ts";
import { route } from "../http/route.ts";
import type { Module } from "../hub.ts";
import { channelLock, requireEnv } from "../store/lookup.ts";
import type { Db } from "../store/transaction.ts";
import { deliver, findChannel, notifierOf, sealCredentials } from "./deliver.ts";
import type { ChannelRow } from "./tables.ts";
import { NOTIFY_TOPIC } from "./warnings.ts";

const MAX_CHANNELS = 100;

function viewOf({ name, type, envs, kinds, feed, created_by, created_at }: ChannelRow): ChannelView {
  const { sentAt, failure, outgoing }: Feed = JSON.parse(feed);
  return {
    ...{ name, type, envs: JSON.parse(envs), on: JSON.parse(kinds), created_by, created_at },
    state: failure ? "failing" : sentAt === undefined ? "new" : "ok",
    sent_at: sentAt ?? null,
    failure: failure ?? null,
    retry_at: (failure && outgoing?.retryAt) ?? null,
  };
}

function noSuchChannel(): Failure {
  return new Failure("NOT_FOUND", "No channel has that name.", { remedy: "See `tugd notify list`." });
}

async function requireChannel(db: Db, name: string): Promise<ChannelRow> {
  const row = ID.test(name) && (await findChannel(db, name));
  if (row) return row;
  throw noSuchChannel();
}

const add = route(notifyApi.add, async ({ hub, actor, body: { name, url, envs, on } }) => {
  const address = readAddress(url);
  if (typeof address === "string") throw new Failure("INPUT_INVALID", address);
  const { type } = address;
  const secret = type === "webhook" ? `whsec_${randomBytes(32).toString("base64")}` : undefined;
  const credentials = await sealCredentials(hub, name, { url, secret });
  return hub.write("channels", async (tx) => {
    for (const envId of envs) await requireEnv(tx.db, envId);
    const others = await tx.db.selectFrom("channels").select("name").execute();
    if (others.some((other) => other.name === name))
      throw new Failure("CONFLICT", `The name ${name} is taken.`, {
        remedy: `Run \`tugd notify remove ${name}\` first.`,
      });
    if (others.length >= MAX_CHANNELS)
      throw new Failure("TOO_LARGE", `A hub may have at most ${MAX_CHANNELS} channels.`, { remedy: "Remove one." });
    const newest = await tx.db.selectFrom("events").select("id").orderBy("id", "desc").limit(1).executeTakeFirst();
    const row = {
      ...{ name, type, credentials, envs: JSON.stringify(envs), kinds: JSON.stringify(on) },
      ...{ last_event: newest?.id ?? 0, feed: JSON.stringify(EMPTY_FEED), created_by: actor, created_at: tx.now },
    };
    await tx.db.insertInto("channels").values(row).execute();
    tx.event({ actor, kind: "channel.added", detail: `Added the ${type} channel ${name}.` });
    tx.wake(NOTIFY_TOPIC);
    return { ...viewOf(row), secret: secret ?? null };
  });
});

const list = route(notifyApi.list, async ({ hub }) => ({
  now: hub.clock.now(),
  channels: (await hub.db.selectFrom("channels").selectAll().orderBy("name").execute()).map(viewOf),
}));

const test = route(notifyApi.test, async ({ hub, actor, params: { name } }) => {
  const channel = await requireChannel(hub.db, name);
  const item: Item = {
    ...{
      kind: "channel.test",
      level: "info",
      isRecovery: false,
      env: null,
      stack: null,
      nodes: [],
      count: 0,
      times: 1,
    },
    details: [`${actor} is testing the channel ${name}.`],
  };
  const tried = await deliver(hub, channel, { id: newMessageId(), at: hub.clock.now(), items: [item] });
  if (hub.stopping.aborted) throw new Failure("HUB_UNAVAILABLE", "The hub is stopping.");
  if (!tried) throw noSuchChannel();
  return viewOf(tried);
});

const remove = route(notifyApi.remove, async ({ hub, actor, params }) => {
  const { name } = await requireChannel(hub.db, params.name);
  await hub.write(channelLock(name), async (tx) => {
    await tx.db.deleteFrom("channels").where("name", "=", name).execute();
    tx.event({ actor, kind: "channel.removed", detail: `Removed the channel ${name}.` });
  });
});

/** Tells people of trouble, and of its end. */
export const notifyModule: Module = {
  routes: [add, list, test, remove],
  start: async (hub) => notifierOf(hub).start(),
  stop: (hub) => notifierOf(hub).stop(),
};
