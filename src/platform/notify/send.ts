import { randomBytes } from "node:crypto";
import { connect } from "node:net";
import { errnoOf } from "../../core/failure.ts";
import type { Clock } from "../clock.ts";
import { exchange, type Http, type HttpReply, isLoopback, isSuccess, retryAfterMs } from "../http/http.ts";
import { type Address, mailAddresses, readAddress } from "./address.ts";
import type { Message, Undelivered } from "./feed.ts";
import { FORMATS, type Letter, letterOf, mailText } from "./formats.ts";

const TIMEOUT_MS = 15_000;
const MAX_REPLY_BYTES = 1024 * 1024;
/** Whoever wrote http:// in a channel's URL has chosen it. */
const SERVER = { name: "channel", unreachable: "NOTIFY_FAILED", insecureHttp: true } as const;

export interface Credentials {
  readonly url: string;
  /** Signs a webhook. */
  readonly secret?: string | undefined;
}

export interface Sender {
  readonly http: Http;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  readonly hubUrl?: string | undefined;
}

export function newMessageId(): string {
  return `msg_${randomBytes(12).toString("hex")}`;
}

/** One try. Gives nothing if the message arrived, and never throws. */
export async function send(channel: Credentials, message: Message, sender: Sender): Promise<Undelivered | undefined> {
  const address = readAddress(channel.url);
  if (typeof address === "string") return { detail: address };
  const { http, clock, signal, hubUrl } = sender;
  const { type, login } = address;
  const letter = letterOf(message, hubUrl);
  try {
    if (type === "mail") return await sendMail(address, letter, signal);
    const { url, body, headers } = FORMATS[type](letter, {
      url: address.url,
      secret: channel.secret,
      now: clock.now(),
    });
    const basic = login && { authorization: `Basic ${Buffer.from(`${login.user}:${login.pass}`).toString("base64")}` };
    const reply = await exchange(http, {
      ...{ server: SERVER, method: "POST", url: url.href, body, signal },
      headers: { "content-type": "application/json", "user-agent": "tugd", ...basic, ...headers },
      timeoutMs: TIMEOUT_MS,
      maxBytes: MAX_REPLY_BYTES,
    });
    return isSuccess(reply.status) ? undefined : refusalIn(reply, clock.now());
  } catch (error) {
    return { detail: unreachable(error) };
  }
}

/** The reply's body is not quoted: many a server's repeats the URL. */
function refusalIn({ status, headers, json }: HttpReply, now: number): Undelivered {
  // Telegram's way of saying Retry-After.
  const askedS = Number((json as { parameters?: { retry_after?: unknown } } | null)?.parameters?.retry_after);
  const remedy =
    status < 400
      ? " Redirects are not followed: give the address that it leads to."
      : status < 500 && status !== 429
        ? " Check the URL, and that its credentials still hold."
        : "";
  return {
    detail: `The server answered ${status}.${remedy}`,
    retryAfterMs: retryAfterMs(headers, now) ?? (askedS > 0 ? askedS * 1000 : undefined),
    isRefusal: [400, 413, 422].includes(status),
  };
}

/** An error's own words name the host, so only its code is told. */
function unreachable(error: unknown): string {
  const { cause, errno, message = "" } = error as NodeJS.ErrnoException;
  const code = errnoOf(cause) ?? (errno ? /\bE[A-Z_]+\b/.exec(message)?.[0] : undefined) ?? errnoOf(error);
  if (/CERT|SELF_SIGNED|UNABLE_TO_/.test(code ?? "") || /certificate/.test(message))
    return "The server's certificate is not valid or not trusted. Name a private CA in NODE_EXTRA_CA_CERTS.";
  return `The server could not be reached, or did not answer in time${code ? ` (${code})` : ""}.`;
}

async function sendMail({ url, login }: Address, letter: Letter, stop: AbortSignal): Promise<Undelivered | undefined> {
  const { createTransport } = await import("nodemailer");
  const secure = url.protocol === "smtps:";
  const server = { host: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port) || (secure ? 465 : 587) };
  const signal = AbortSignal.any([stop, AbortSignal.timeout(2 * TIMEOUT_MS)]);
  const transport = createTransport({
    ...server,
    secure,
    auth: login,
    // A password never crosses a network in the clear. A relay on this host seldom has a certificate to trust.
    requireTLS: login !== undefined && !isLoopback(url),
    ignoreTLS: login === undefined && isLoopback(url),
    greetingTimeout: TIMEOUT_MS,
    // Our own socket, for nodemailer can be neither stopped nor given one deadline for the whole.
    getSocket(_options, give) {
      const connection = connect({ ...server, signal });
      connection.once("error", give).once("connect", () => {
        connection.off("error", give).on("error", () => undefined);
        give(null, { connection });
      });
    },
  });
  const { from, to } = mailAddresses(url);
  try {
    await transport.sendMail({
      ...{ from, to, subject: `[tugd] ${letter.subject}`, text: mailText(letter) },
      messageId: `<${letter.message.id}@${from.split("@")[1]}>`,
      headers: { "Auto-Submitted": "auto-generated" },
    });
    return undefined;
  } catch (error) {
    const { code = "", responseCode } = error as { code?: string; responseCode?: number };
    if (!responseCode) throw error;
    const detail = `The mail server answered ${responseCode}. ${MAIL_REMEDIES[code] ?? ""}`.trim();
    return { detail, isRefusal: code === "EMESSAGE" && responseCode >= 500 };
  } finally {
    transport.close();
  }
}

const MAIL_REMEDIES: Readonly<Record<string, string>> = {
  EAUTH: "Check the user and the password.",
  EENVELOPE: "Check `from` and `to`, and whether it wants a login.",
  ETLS: "It offers no STARTTLS, which a password needs; try smtps://.",
};
