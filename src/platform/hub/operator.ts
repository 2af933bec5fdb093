import type { z } from "zod";
import { Failure } from "../../core/failure.ts";
import { type FailureCode, isFailureCode } from "../../core/failures/table.ts";
import type { Secret } from "../../core/secret.ts";
import { errorSchema } from "../../protocol/checkin.ts";
import {
  exchange,
  type Http,
  type HttpReply,
  type HttpRequest,
  type HttpResponse,
  readReply,
  retryAfterMs,
  type Server,
  urlAt,
} from "../http/http.ts";

export interface OperatorCall<T> {
  readonly query?: Readonly<Record<string, string | number | boolean | undefined>>;
  readonly json?: unknown;
  /** Sent in place of `json`. */
  readonly body?: HttpRequest["body"];
  readonly headers?: HttpRequest["headers"];
  readonly reply?: z.ZodType<T>;
  readonly timeoutMs?: number;
  readonly signal?: AbortSignal | undefined;
}

/** An operator's line to a hub. A refusal is thrown as the `Failure` that the hub named. */
export interface OperatorClient {
  readonly url: string;
  call<T = unknown>(method: HttpRequest["method"], path: string, options?: OperatorCall<T>): Promise<T>;
  /** Posts `json`, or with none gets, a reply that is too large to hold. */
  download(path: string, json: unknown, timeoutMs: number): Promise<HttpResponse>;
}

const TIMEOUT_MS = 120_000;
const MAX_REPLY_BYTES = 256 * 1024 * 1024;
const CODE_BY_STATUS: Record<number, FailureCode> = {
  401: "UNAUTHENTICATED",
  403: "FORBIDDEN",
  409: "CONFLICT",
  413: "TOO_LARGE",
  422: "INPUT_INVALID",
  429: "RATE_LIMITED",
};

/** A path whose inserted values each stay one segment: hubPath`/v1/envs/${env}/nodes`. */
export function hubPath(parts: TemplateStringsArray, ...values: readonly (string | number)[]): string {
  const odd = values.find((value) => /^\.{0,2}$/.test(String(value)));
  if (odd !== undefined) throw new Failure("USAGE", `${JSON.stringify(odd)} is not a name.`);
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

export function operatorClient(http: Http, server: Server, url: string, token: Secret): OperatorClient {
  return {
    url,
    async call<T>(method: HttpRequest["method"], path: string, options: OperatorCall<T> = {}): Promise<T> {
      const { query = {}, reply: schema, timeoutMs = TIMEOUT_MS, headers, ...rest } = options;
      const pairs = Object.entries(query).filter(([, value]) => value !== undefined);
      const search = new URLSearchParams(pairs.map(([key, value]): [string, string] => [key, String(value)]));
      const reply = await exchange(http, {
        ...rest,
        server,
        method,
        url: urlAt(url, pairs.length > 0 ? `${path}?${search}` : path),
        headers: { ...headers, authorization: `Bearer ${token.reveal()}` },
        timeoutMs,
        maxBytes: MAX_REPLY_BYTES,
      });
      if (reply.status >= 300) throw refusalOf(reply, url);
      const parsed = schema?.safeParse(reply.json);
      if (parsed?.success === false) throw notAHub(url, "an answer that this tugd cannot read");
      return parsed ? parsed.data : (reply.json as T);
    },
    async download(path, json, timeoutMs) {
      const headers = { "content-type": "application/json", authorization: `Bearer ${token.reveal()}` };
      const request = { server, url: urlAt(url, path), headers, body: JSON.stringify(json), timeoutMs };
      const response = await http.send({
        ...request,
        method: json === undefined ? "GET" : "POST",
        stallMs: TIMEOUT_MS,
      });
      if (response.status >= 300) throw refusalOf(await readReply(response, server), url);
      return response;
    },
  };
}

function refusalOf({ status, json, headers }: HttpReply, url: string): Failure {
  const said = errorSchema.safeParse(json).data;
  const code = isFailureCode(said?.code) ? said.code : status >= 500 ? "HUB_UNAVAILABLE" : CODE_BY_STATUS[status];
  if (!code) return notAHub(url, `HTTP ${status}`);
  return new Failure(code, said?.detail ?? `${url} answered with HTTP ${status}.`, {
    remedy: said?.remedy,
    retryAfterMs: retryAfterMs(headers, Date.now()),
  });
}

function notAHub(url: string, answer: string): Failure {
  return new Failure("NOT_FOUND", `${url} gave ${answer}.`, {
    remedy: "Check that --hub or TUGD_HUB names a hub, and that it runs the same version of tugd.",
  });
}
