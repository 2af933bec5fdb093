import { Webhook } from "standardwebhooks";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { systemClock } from "../../../src/platform/clock.ts";
import { parseConfig } from "../../../src/platform/config.ts";
import { undiciHttp } from "../../../src/platform/http/undici.ts";
import { readAddress } from "../../../src/platform/notify/address.ts";
import { claim, EMPTY_FEED, takeIn } from "../../../src/platform/notify/feed.ts";
import { send } from "../../../src/platform/notify/send.ts";
import { type Receiver, startMailServer, startReceiver } from "./receivers.ts";

const HUB = "https://hub.test";
const LINK = `${HUB}/#/stacks/prod/my_shop`;
const TITLE = "my_shop is unhealthy on web-1 in prod";
const SECRET = `whsec_${Buffer.alloc(32, 7).toString("base64")}`;
const MARKUP = "😀 <!channel> @everyone ``` [a](b) &lt;\r\nBcc: x@example.com\u001b[2J";
const AS_TEXT = "😀 <!channel> @everyone ``` [a](b) &lt; Bcc: x@example.com\\u001b[2J";

function messageOf(...changes: object[]) {
  const event = {
    kind: "stack.unhealthy",
    level: "error",
    env: "prod",
    stack: "my_shop",
    node: "web-1",
    detail: MARKUP,
  };
  const events = changes.map((change) => ({ ...event, ...change }));
  return claim(takeIn(EMPTY_FEED, events, { on: ["default"], envs: [] }, 0), "msg_1", 0).outgoing.message;
}

let receiver: Receiver;
beforeEach(async () => {
  receiver = await startReceiver();
});
afterEach(() => receiver.close());

async function sendTo(url: string, message = messageOf({}), signal = new AbortController().signal) {
  const http = undiciHttp({});
  return send({ url, secret: SECRET }, message, { http, clock: systemClock, signal, hubUrl: HUB }).finally(http.close);
}

async function received(url: string, message?) {
  expect(await sendTo(url, message)).toBeUndefined();
  return receiver.requests.at(-1);
}

test("a webhook passes the Standard Webhooks library's check, and says what, where and why", async () => {
  const { body, headers } = await received(`${receiver.url}/hook`);
  const item = {
    kind: "stack.unhealthy",
    env: "prod",
    stack: "my_shop",
    nodes: ["web-1"],
    details: [AS_TEXT],
    link: LINK,
  };
  expect(new Webhook(SECRET).verify(body, headers)).toMatchObject({
    type: "stack.unhealthy",
    data: { title: TITLE, items: [item] },
  });
  expect(() => new Webhook(SECRET).verify(body.replace("web-1", "web-2"), headers)).toThrow();
});

test("Slack gets a node's text escaped and as plain text", async () => {
  const { url, json, body } = await received(`slack+${receiver.url}/services/T/B/X`);
  expect([url, json.text]).toEqual(["/services/T/B/X", TITLE]);
  expect(json.blocks[1].elements).toMatchObject([
    { type: "plain_text", text: expect.stringContaining("&lt;!channel&gt;") },
  ]);
  expect(body.match(/<.*?>/g)).toEqual([`<${LINK}|Open in tugd>`]);
});

test("Discord gets a node's text in a block that it cannot leave, and may mention nobody", async () => {
  const { url, json } = await received(`discord+${receiver.url}/api/webhooks/1/X?thread_id=5`);
  expect([url, json.allowed_mentions]).toEqual(["/api/webhooks/1/X?thread_id=5&wait=true", { parse: [] }]);
  expect(json.content.split("```")).toEqual([
    "**my\\_shop is unhealthy on web-1 in prod**\n",
    `\n${AS_TEXT.replaceAll("`", "'")}\n`,
    `\n<${LINK}>`,
  ]);
});

test("ntfy gets JSON at its root, with the login", async () => {
  const { url, json, headers } = await received(`ntfy+${receiver.url.replace("//", "//:tk_1@")}/ntfy/alerts`);
  expect([url, headers.authorization]).toEqual(["/ntfy/", `Basic ${btoa(":tk_1")}`]);
  const message = `${TITLE}\n  ${AS_TEXT}\n${LINK}`;
  expect(json).toEqual({ topic: "alerts", title: TITLE, message, priority: 4, click: LINK });
});

test("Telegram gets a node's text as preformatted, with no markup to parse", async () => {
  const { url, json } = await received(`telegram+${receiver.url}/bot1:X/sendMessage?chat_id=-100`);
  expect([url, json.chat_id, json.parse_mode]).toEqual(["/bot1:X/sendMessage", "-100", undefined]);
  expect(json.entities.map(({ type, offset, length }) => [type, json.text.slice(offset, offset + length)])).toEqual([
    ["bold", TITLE],
    ["pre", AS_TEXT],
  ]);
});

test.each(["&", "😀", "`"])("the largest news, made of %s, stays within each service's limits", async (char) => {
  const long = (name: string) => name.padEnd(128, "_");
  const each = (_, n) => ({
    env: long("e"),
    stack: long(`s${n % 150}`),
    node: long(`n${n}`),
    detail: n + char.repeat(2000),
  });
  const message = messageOf(...Array.from({ length: 600 }, each));
  const sent = async (type: string, path: string) => (await received(`${type}+${receiver.url}${path}`, message)).json;

  const { blocks } = await sent("slack", "/x");
  expect(blocks.length).toBeLessThanOrEqual(50);
  for (const block of blocks) expect((block.text ?? block.elements[0]).text.length).toBeLessThanOrEqual(3000);
  const texts = [
    [(await sent("discord", "/x")).content, 2000, "utf16le"],
    [(await sent("telegram", "/botX?chat_id=1")).text, 4096, "utf16le"],
    [(await sent("ntfy", "/x")).message, 4096, "utf8"],
  ];
  for (const [text, limit, unit] of texts) {
    expect(unit === "utf8" ? Buffer.byteLength(text) : text.length).toBeLessThanOrEqual(limit);
    expect(text).toMatch(/is unhealthy on 4 nodes.*And \d+ more; see/s);
    expect(text.isWellFormed()).toBe(true);
  }
});

test("a redirect is not followed, and no failure quotes the URL", async () => {
  const faults = [];
  for (const answer of [
    { status: 307, headers: { location: "/elsewhere" } },
    { status: 404 },
    { status: 429, headers: { "retry-after": "7" } },
    { status: 429, body: '{"parameters": {"retry_after": 9}}' },
  ]) {
    receiver.answer = answer;
    faults.push(await sendTo(`${receiver.url}/hunter2`));
  }
  expect(receiver.requests.map(({ url }) => url)).toEqual(Array(4).fill("/hunter2"));
  await receiver.close();
  faults.push(await sendTo(`${receiver.url}/hunter2`));
  faults.push(await sendTo(`${receiver.url.replace("http", "smtp")}?from=a@example.com&to=b@example.com`));

  const refused = { detail: expect.stringContaining("ECONNREFUSED") };
  expect(faults).toMatchObject([
    { detail: expect.stringContaining("Redirects are not followed") },
    { detail: expect.stringContaining("404") },
    { retryAfterMs: 7000 },
    { retryAfterMs: 9000 },
    refused,
    refused,
  ]);
  expect(JSON.stringify(faults)).not.toMatch(/hunter2|127\.0/);
});

async function mailServer(options = {}) {
  const server = await startMailServer(options);
  onTestFinished(server.close);
  const query = "from=tugd@example.com&to=ops+tugd@example.com,dev@example.com";
  return { ...server, url: (password = "p%40ss") => `smtp://tugd:${password}@${server.host}?${query}` };
}

test("mail reaches its recipients and no others, as plain text", async () => {
  const { url, mails } = await mailServer();
  expect(await sendTo(url())).toBeUndefined();
  expect(mails).toMatchObject([
    {
      recipients: ["ops+tugd@example.com", "dev@example.com"],
      subject: `[tugd] ${TITLE}`,
      messageId: "<msg_1@example.com>",
    },
  ]);
  expect([mails[0].text.trim(), mails[0].html, mails[0].bcc]).toEqual([
    `${TITLE}\n  ${AS_TEXT}\n${LINK}`,
    undefined,
    undefined,
  ]);
});

test("a wrong mail password is named, and not quoted", async () => {
  expect(await sendTo((await mailServer()).url("hunter2"))).toMatchObject({
    detail: "The mail server answered 535. Check the user and the password.",
  });
});

test.each(["smtp", "smtps"])("%s gives no password to a server whose certificate is not trusted", async (scheme) => {
  const { url, mails } = await mailServer({ disabledCommands: [], secure: scheme === "smtps" });
  expect((await sendTo(url().replace("smtp", scheme))).detail).toContain("certificate");
  expect(mails).toEqual([]);
});

test("a mail server that says nothing does not hold up a stop", async () => {
  const stop = new AbortController();
  const { url } = await mailServer({ onConnect: () => stop.abort() });
  expect(await sendTo(url(), undefined, stop.signal)).toBeDefined();
});

test.each([
  ["https://hooks.slack.com/services/T/B/X", "slack"],
  ["https://discord.com/api/webhooks/1/X", "discord"],
  [" https://ntfy.sh/alerts\n", "ntfy"],
  ["ntfy://ntfy.example.com/alerts", "ntfy"],
  ["https://api.telegram.org/bot1:X/sendMessage?chat_id=1", "telegram"],
  ["https://hooks.slack.com.example.com/x", "webhook"],
])("%j is for %s", (url, type) => {
  expect(readAddress(url)).toMatchObject({ type });
});

test.each([
  "hunter2",
  "ftp://example.com/hunter2",
  "https://a:hunter2%@example.com",
  "https://ntfy.sh/hunter2/",
  "https://api.telegram.org/bothunter2/sendMessage",
  "smtp://a:hunter2@example.com?from=a@example.com",
  "smtp://a:hunter2@example.com?from=a@example.com&to=b@example.com%0D%0ADATA",
  "https://example.com/hunter2",
])("a config with the channel %s and no more is refused at its line, unquoted", (url) => {
  const parse = () => parseConfig(`notifications:\n  - url: ${url}\n`, "agent.yaml");
  expect(parse).toThrow(/^agent.yaml, line 2: `notifications.0(?!.*hunter2)/);
});
