// A message as each service takes it. Titles hold only names, whose letters tugd restricts. Details are anyone's text.
import { createHmac } from "node:crypto";
import type { EventLevel } from "../../protocol/events.ts";
import type { ChannelType } from "../../protocol/notify.ts";
import type { Item, Message } from "./feed.ts";
import { TROUBLES, titleOf } from "./troubles.ts";

/** An item in words: what and where, why, and the page that has more. */
interface Part {
  readonly title: string;
  readonly details: readonly string[];
  readonly link: string | undefined;
}

export interface Letter {
  readonly message: Message;
  readonly subject: string;
  readonly level: EventLevel;
  readonly parts: readonly Part[];
}

const MAX_NAMES_CHARS = 130;
const MAX_SUBJECT_CHARS = 200;
/** Room for the line that counts what was left out. */
const REST_CHARS = 60;

/** `hubUrl` is where the dashboard is. A host with no hub has no page to link to. */
export function letterOf(message: Message, hubUrl: string | undefined): Letter {
  const parts = message.items.map((item) => ({
    title: `${titleOf(item.kind, item.isRecovery, item.stack)}${whereOf(item)}`,
    details: [...item.details, ...flapping(item)],
    link: hubUrl && `${hubUrl}/#/${pageOf(item)}`,
  }));
  const more = parts.length > 1 ? ` (+${parts.length - 1} more)` : "";
  const subject = `${parts[0]?.title.slice(0, MAX_SUBJECT_CHARS)}${more}`;
  return { message, subject, level: message.items[0]?.level ?? "info", parts };
}

function whereOf({ env, stack, nodes, count }: Item): string {
  const named = nodes.slice(0, 3).filter((_, index) => nodes.slice(0, index + 1).join().length <= MAX_NAMES_CHARS);
  const names = `${named.join(", ")}${count > named.length ? ` and ${count - named.length} more` : ""}`;
  const which = count > named.length ? `${count} nodes (${names})` : names;
  return `${count === 0 ? "" : stack ? ` on ${which}` : `: ${which}`}${env ? ` in ${env}` : ""}`;
}

function flapping({ times, isRecovery }: Item): string[] {
  if (times < 2) return [];
  return [
    isRecovery ? `It came and went ${times} times.` : "It has come back. The next message is when it stays away.",
  ];
}

function pageOf({ env, stack, nodes, count }: Item): string {
  if (env && stack) return `stacks/${env}/${stack}`;
  if (count === 1) return `nodes/${nodes[0]}`;
  return count > 1 ? `?env=${env}` : "events";
}

/** As many parts as fit, and a last one that counts the rest. The first always fits, if need be with fewer details. */
function fitted(parts: readonly Part[], room: number, sizeOf: (part: Part) => number): Part[] {
  const kept: Part[] = [];
  let left = room;
  for (const whole of parts) {
    const briefer = [whole.details.length, 1, 0].map((count) => ({ ...whole, details: whole.details.slice(0, count) }));
    const part = briefer.find((candidate) => sizeOf(candidate) <= left);
    if (!part) break;
    kept.push(part);
    left -= sizeOf(part);
  }
  const rest = parts.length - kept.length;
  return rest > 0 ? [...kept, { title: `And ${rest} more; see tugd events.`, details: [], link: undefined }] : kept;
}

function joined(parts: readonly Part[], maxBytes: number, write: (part: Part) => string): string {
  const sizeOf = (part: Part): number => Buffer.byteLength(write(part)) + 2;
  return fitted(parts, maxBytes - REST_CHARS, sizeOf)
    .map(write)
    .join("\n\n");
}

function plain({ title, details, link }: Part): string {
  return [title, ...details.map((detail) => `  ${detail}`), ...(link ? [link] : [])].join("\n");
}

export function mailText({ parts }: Letter): string {
  return `${parts.map(plain).join("\n\n")}\n`;
}

export interface Post {
  readonly url: URL;
  readonly body: string;
  readonly headers?: Readonly<Record<string, string>>;
}

interface Target {
  /** The format's own copy. */
  readonly url: URL;
  readonly secret: string | undefined;
  readonly now: number;
}

export const FORMATS: Record<Exclude<ChannelType, "mail">, (letter: Letter, target: Target) => Post> = {
  /** Standard Webhooks 1.0. */
  webhook({ message, subject, parts }, { url, secret = "", now }) {
    const items = message.items.map(({ kind, isRecovery, level, env, stack, nodes, count, details }, index) => ({
      kind: (isRecovery && TROUBLES[kind]?.recovery.kind) || kind,
      ends: isRecovery ? kind : null,
      ...{ level, env, stack, nodes, node_count: count, title: parts[index]?.title, details },
      link: parts[index]?.link ?? null,
    }));
    const timestamp = new Date(message.at).toISOString();
    const body = JSON.stringify({ type: items[0]?.kind, timestamp, data: { title: subject, items } });
    const seconds = String(Math.floor(now / 1000));
    const key = Buffer.from(secret.replace(/^whsec_/, ""), "base64");
    const signature = createHmac("sha256", key).update(`${message.id}.${seconds}.${body}`).digest("base64");
    const headers = { "webhook-id": message.id, "webhook-timestamp": seconds, "webhook-signature": `v1,${signature}` };
    return { url, body, headers };
  },

  /** At most 50 blocks of 3000 characters. Slack finds no markup in `plain_text`. */
  slack({ subject, parts }, { url }) {
    const escaped = (text: string): string =>
      text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
    const text = (words: string): object => ({ type: "plain_text", text: escaped(words), emoji: false });
    const blocksOf = ({ title, details, link }: Part): object[] => [
      { type: "section", text: text(title) },
      ...details.map((detail) => ({ type: "context", elements: [text(detail)] })),
      ...(link ? [{ type: "section", text: { type: "mrkdwn", text: `<${escaped(link)}|Open in tugd>` } }] : []),
    ];
    const blocks = fitted(parts, 49, (part) => blocksOf(part).length).flatMap(blocksOf);
    return { url, body: JSON.stringify({ text: escaped(subject), mrkdwn: false, unfurl_links: false, blocks }) };
  },

  /** At most 2000 characters, all of them Markdown. Only a backtick ends a code block. */
  discord({ parts }, { url }) {
    const write = ({ title, details, link }: Part): string =>
      [
        `**${title.replaceAll("_", "\\_")}**`,
        ...(details.length > 0 ? ["```", ...details.map((detail) => detail.replaceAll("`", "'")), "```"] : []),
        ...(link ? [`<${link}>`] : []),
      ].join("\n");
    // Without it, Discord answers before it knows whether it will keep the message.
    url.searchParams.set("wait", "true");
    const suppressEmbeds = 4;
    const content = joined(parts, 2000, write);
    return { url, body: JSON.stringify({ content, allowed_mentions: { parse: [] }, flags: suppressEmbeds }) };
  },

  /** As JSON, which goes to the server's root and needs no header. Over 4096 bytes would become an attachment. */
  ntfy({ subject, level, parts }, { url }) {
    const topic = url.pathname.split("/").at(-1);
    url.pathname = url.pathname.replace(/[^/]+$/, "");
    const priority = level === "info" ? 3 : 4;
    const message = joined(parts, 3500, plain);
    return { url, body: JSON.stringify({ topic, title: subject, message, priority, click: parts[0]?.link }) };
  },

  /** At most 4096 characters. Telegram finds mentions and commands even in plain text, but not within `pre`. */
  telegram({ parts }, { url }) {
    const entities: object[] = [];
    let text = "";
    const add = (line: string, type?: string): void => {
      if (type && line) entities.push({ type, offset: text.length, length: line.length });
      if (line) text += `${line}\n`;
    };
    for (const { title, details, link } of fitted(parts, 4096 - REST_CHARS, (part) => plain(part).length + 2)) {
      add(title, "bold");
      add(details.join("\n"), "pre");
      add(link ?? "");
      text += "\n";
    }
    const { chat_id, message_thread_id: thread } = Object.fromEntries(url.searchParams);
    url.pathname = url.pathname.replace(/(\/sendMessage)?$/, "/sendMessage");
    url.search = "";
    const options = { message_thread_id: Number(thread) || undefined, link_preview_options: { is_disabled: true } };
    return { url, body: JSON.stringify({ chat_id, text: text.trimEnd(), entities, ...options }) };
  },
};
