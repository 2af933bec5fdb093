// What one channel has been told and has yet to be told. Events go in and messages come out; nothing here does I/O.
import { z } from "zod";
import { backoffMs } from "../../core/duration.ts";
import { printable } from "../../core/text.ts";
import { EVENT_LEVELS, type EventLevel } from "../../protocol/events.ts";
import { CLOCK_SLACK_MS } from "../clock.ts";
import { DEPARTURES, kindsIn, TROUBLES } from "./troubles.ts";

const MINUTE_MS = 60_000;
const DAY_MS = 86_400_000;
/** News waits for a lull, which is the longer the more nodes have joined in. */
const GATHER = { lullMs: 2000, perEntryMs: 1000, longestLullMs: 15_000, longestMs: MINUTE_MS };
/** More of the same, as from a node that failed later than the rest, waits this long. */
const SAME_AGAIN_MS = MINUTE_MS;
/**
 * How long a recovery must last before it is told, by how often the trouble has come before. Only recoveries are held
 * back, so a channel is never left believing that all is well.
 */
const STEADY_MS = [0, 10 * MINUTE_MS, 30 * MINUTE_MS, 60 * MINUTE_MS];
const FORGET = { recoveredMs: 120 * MINUTE_MS, anyMs: 90 * DAY_MS };
const MAX_ENTRIES = 20_000;
const MAX_DETAIL_CHARS = 500;

export interface FeedEvent {
  readonly kind: string;
  readonly level: EventLevel;
  readonly env: string | null;
  readonly stack: string | null;
  readonly node: string | null;
  /** Tells apart what has no node or stack, such as two tokens. */
  readonly subject?: string | undefined;
  /** The same for each retry that fails alike. */
  readonly likeness?: string | null | undefined;
  /** For an operator's change to a stack: how it reaches the nodes. */
  readonly change?: "at_once" | "rollout" | undefined;
  readonly detail: string;
}

const place = { env: z.string().nullable(), stack: z.string().nullable() };

/** One trouble in one place, or one event of a kind that has no recovery. */
const entrySchema = z.object({
  ...place,
  kind: z.string(),
  level: z.enum(EVENT_LEVELS),
  node: z.string().nullable(),
  likeness: z.string().nullish(),
  /** `ended` has yet to be told, and `over` has been. */
  state: z.enum(["open", "ended", "over"]),
  /** When and why it began, until that has been told. */
  untold: z.object({ at: z.number(), detail: z.string() }).optional(),
  /** How it ended, likewise. */
  ending: z.string().optional(),
  /** A change without a rollout has followed it, so the next deploy is that, and not a node that is going back. */
  isOvertaken: z.boolean().optional(),
  /** How often it has begun. */
  times: z.number(),
  at: z.number(),
});
type Entry = z.infer<typeof entrySchema>;

/** Like news from any number of nodes. */
const itemSchema = z.object({
  ...place,
  kind: z.string(),
  level: z.enum(EVENT_LEVELS),
  isRecovery: z.boolean(),
  nodes: z.array(z.string()),
  /** Of nodes, including those that are not named. */
  count: z.number(),
  details: z.array(z.string()),
  /** Above 1 for a trouble that has come and gone before. */
  times: z.number(),
});
export type Item = z.infer<typeof itemSchema>;

const messageSchema = z.object({ id: z.string(), at: z.number(), items: z.array(itemSchema) });
export type Message = z.infer<typeof messageSchema>;

export const feedSchema = z.object({
  entries: z.record(z.string(), entrySchema),
  /** When each kind of item was last told. */
  told: z.record(z.string(), z.number()),
  /** It stays as it is until it has arrived, so that a receiver can know a second copy by its id. */
  outgoing: z.object({ message: messageSchema, tries: z.number(), retryAt: z.number() }).optional(),
  sentAt: z.number().optional(),
  failure: z.object({ since: z.number(), detail: z.string() }).optional(),
});
export type Feed = z.infer<typeof feedSchema>;

export const EMPTY_FEED: Feed = { entries: {}, told: {} };

export interface Filter {
  readonly on: readonly string[];
  /** Empty for all. What concerns the hub itself concerns each of them. */
  readonly envs: readonly string[];
}

/** Gives the same feed when no event concerns it. */
export function takeIn(feed: Feed, events: readonly FeedEvent[], { on, envs }: Filter, now: number): Feed {
  const kinds = kindsIn(on);
  const entries = new Map(Object.entries(feed.entries));
  let changed = false;
  const put = (key: string, entry: Entry): void => {
    changed = true;
    entries.set(key, entry);
  };
  for (const event of events) {
    const { kind, level, env, stack, node, subject, likeness } = event;
    if (env !== null && envs.length > 0 && !envs.includes(env)) continue;
    const keyOf = (trouble: string, about = subject): string => JSON.stringify([trouble, env, stack, node, about]);
    const detail = oneLine(event.detail);

    let isRecovery = false;
    for (const [name, trouble] of Object.entries(TROUBLES)) {
      if (kind !== trouble?.recovery.kind && kind !== trouble?.alsoEndedBy) continue;
      const entry = entries.get(keyOf(name));
      if (entry?.state !== "open") continue;
      put(keyOf(name), { ...entry, state: "ended", ending: detail, at: now });
      isRecovery = true;
    }
    for (const [name, trouble] of Object.entries(TROUBLES)) {
      const key = JSON.stringify([name, env, stack, null, null]);
      const entry = trouble?.endsWithLaterChange ? entries.get(key) : undefined;
      if (entry?.state !== "open") continue;
      if (event.change) put(key, { ...entry, isOvertaken: event.change === "at_once" });
      else if (entry.isOvertaken && kind === "stack.applied")
        put(key, { ...entry, state: "ended", ending: detail, at: now });
    }
    for (const [key, entry] of DEPARTURES.includes(kind) ? entries : []) {
      const isGone = entry.node === node && entry.stack === (stack ?? entry.stack);
      if (isGone && entry.state === "open") put(key, { ...entry, state: "over", at: now });
    }
    if (isRecovery || !kinds.has(kind)) continue;

    const trouble = TROUBLES[kind];
    const key = trouble || node ? keyOf(kind) : keyOf(kind, detail);
    const known = entries.get(key);
    if (!known && entries.size >= MAX_ENTRIES) continue;
    if (trouble?.isOfChange && known?.state === "open" && likeness && likeness === known.likeness) continue;
    const canFlap = trouble && !trouble.isOfChange;
    const isStillBelieved = canFlap && known?.state === "ended" && known.untold === undefined;
    const times = canFlap && known && !isForgotten(known, now) ? known.times + 1 : 1;
    const untold = isStillBelieved ? undefined : { at: known?.untold?.at ?? now, detail };
    put(key, { kind, level, env, stack, node, likeness, state: trouble ? "open" : "over", untold, times, at: now });
  }
  return changed ? { ...feed, entries: Object.fromEntries(entries) } : feed;
}

/** One line, so that a node's text cannot pass for a line of tugd's. */
function oneLine(text: string): string {
  const chars = [...printable(text.replace(/\s+/g, " ").trim())];
  return chars.length > MAX_DETAIL_CHARS ? `${chars.slice(0, MAX_DETAIL_CHARS - 1).join("")}…` : chars.join("");
}

function isForgotten({ kind, state, untold, at }: Entry, now: number): boolean {
  if (untold !== undefined || state === "ended") return false;
  return !TROUBLES[kind] || now - at > (state === "over" ? FORGET.recoveredMs : FORGET.anyMs);
}

interface News {
  readonly key: string;
  readonly entry: Entry;
  readonly isRecovery: boolean;
  /** The same for news that shares an item. */
  readonly group: string;
  readonly dueAt: number;
}

function newsIn({ entries, told }: Feed, now: number): News[] {
  // A time that is ahead was noted before the clock was set back, and must hold nothing up.
  const after = (at: number | undefined, ms: number): number =>
    at === undefined || at > now + CLOCK_SLACK_MS ? 0 : at + ms;
  return Object.entries(entries).flatMap(([key, entry]) => {
    const newsOf = (isRecovery: boolean, notBefore: number): News => {
      const group = JSON.stringify([entry.kind, entry.env, entry.stack, isRecovery]);
      return { key, entry, isRecovery, group, dueAt: Math.max(notBefore, after(told[group], SAME_AGAIN_MS)) };
    };
    const begun = entry.untold === undefined ? undefined : newsOf(false, after(entry.untold.at, 0));
    const steadyMs = STEADY_MS[Math.min(entry.times, STEADY_MS.length) - 1] ?? 0;
    const ended = entry.state === "ended" && newsOf(true, Math.max(after(entry.at, steadyMs), begun?.dueAt ?? 0));
    return [begun || [], ended || []].flat();
  });
}

/** When there is next something to send, if nothing else happens. */
export function dueAt(feed: Feed, now: number, { gather = true } = {}): number | undefined {
  if (feed.outgoing)
    return feed.outgoing.retryAt > now + RETRY.longestWaitMs + CLOCK_SLACK_MS ? now : feed.outgoing.retryAt;
  const times = newsIn(feed, now)
    .map((news) => news.dueAt)
    .sort((a, b) => a - b);
  const [first] = times;
  if (first === undefined || !gather) return first;
  let endsAt = first;
  for (const [index, time] of times.entries()) {
    if (time > endsAt) break;
    endsAt = time + Math.min(GATHER.lullMs + index * GATHER.perEntryMs, GATHER.longestLullMs);
  }
  return Math.min(endsAt, first + GATHER.longestMs);
}

const MAX_ITEMS = 100;
const MAX_NODES_NAMED = 20;
const MAX_DETAILS = 3;
/** Longer than a try can take. If its sender dies, the message goes again after this. */
const CLAIM_MS = MINUTE_MS;
const RETRY = { firstMs: 5000, capMs: 5 * MINUTE_MS, longestWaitMs: 60 * MINUTE_MS, forMs: 3 * DAY_MS, refusals: 5 };

/** Takes the message that is due, which no one else then sends. Store the feed first, and `settle` it afterwards. */
export function claim(feed: Feed, id: string, now: number): Feed & Required<Pick<Feed, "outgoing">> {
  const retryAt = now + CLAIM_MS;
  if (feed.outgoing) return { ...feed, outgoing: { ...feed.outgoing, tries: feed.outgoing.tries + 1, retryAt } };
  const groups = new Map<string, News[]>();
  const due = newsIn(feed, now).filter((news) => news.dueAt <= now);
  const rank = ({ isRecovery, entry }: News): number =>
    isRecovery ? EVENT_LEVELS.length : EVENT_LEVELS.indexOf(entry.level);
  for (const news of due.sort((a, b) => rank(a) - rank(b))) {
    if (!groups.has(news.group) && groups.size < MAX_ITEMS) groups.set(news.group, []);
    groups.get(news.group)?.push(news);
  }
  const entries = { ...feed.entries };
  for (const { key, entry, isRecovery } of [...groups.values()].flat())
    entries[key] = { ...entry, untold: undefined, ...(isRecovery && { state: "over", ending: undefined }) };
  const recent = Object.entries(feed.told).filter(([, at]) => now - at < SAME_AGAIN_MS);
  return {
    ...feed,
    entries: Object.fromEntries(Object.entries(entries).filter(([, entry]) => !isForgotten(entry, now))),
    told: Object.fromEntries([...recent, ...[...groups.keys()].map((group) => [group, now])]),
    outgoing: { message: { id, at: now, items: [...groups.values()].map(itemOf) }, tries: 1, retryAt },
  };
}

function itemOf(group: readonly News[]): Item {
  const { entry, isRecovery } = group[0] as News;
  const entries = group.map((news) => news.entry);
  const nodes = entries.flatMap(({ node }) => node ?? []).sort();
  const details = new Set(entries.map(({ untold, ending }) => (isRecovery ? ending : untold?.detail) ?? ""));
  return {
    kind: entry.kind,
    level: isRecovery ? "info" : entry.level,
    isRecovery,
    env: entry.env,
    stack: entry.stack,
    nodes: nodes.slice(0, MAX_NODES_NAMED),
    count: nodes.length,
    details: [...details].filter(Boolean).slice(0, MAX_DETAILS),
    times: entries.reduce((most, { times }) => Math.max(most, times), 1),
  };
}

export interface Undelivered {
  /** Holds no part of the URL, and nothing that the server said but its status. */
  readonly detail: string;
  readonly retryAfterMs?: number | undefined;
  /** The server objects to this very message, which must not hold up the later ones for long. */
  readonly isRefusal?: boolean | undefined;
}

/** Notes how a try went. `id` is the message's, which need not be the outgoing one: a test is not. */
export function settle(
  feed: Feed,
  id: string,
  fault: Undelivered | undefined,
  now: number,
  random: () => number,
): Feed {
  const { outgoing } = feed;
  const isOutgoing = outgoing?.message.id === id;
  if (!fault) {
    // A test that arrives shows that what waits need wait no longer.
    const waiting = outgoing && feed.failure ? { ...outgoing, retryAt: now } : outgoing;
    return { ...feed, outgoing: isOutgoing ? undefined : waiting, sentAt: now, failure: undefined };
  }
  const failure = { since: feed.failure?.since ?? now, detail: fault.detail };
  if (!isOutgoing) return { ...feed, failure };
  const isHopeless = fault.isRefusal ? outgoing.tries >= RETRY.refusals : now - outgoing.message.at > RETRY.forMs;
  const waitMs = Math.max(
    backoffMs(outgoing.tries, RETRY, random),
    Math.min(fault.retryAfterMs ?? 0, RETRY.longestWaitMs),
  );
  return { ...feed, failure, outgoing: isHopeless ? undefined : { ...outgoing, retryAt: now + waitMs } };
}
