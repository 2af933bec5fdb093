import type { z } from "zod";
import type { Access, CallerOf } from "../auth/caller.ts";
import type { Hub } from "../hub.ts";

export type Method = "GET" | "POST" | "PUT" | "DELETE";
export type Bytes = string | Uint8Array | AsyncIterable<Uint8Array>;

/** A request, whether or not it came over a socket. */
export interface HubRequest {
  readonly method: string;
  /** The path and query, as sent. */
  readonly url: string;
  /** Names are in lower case. */
  readonly headers: Readonly<Record<string, string | undefined>>;
  readonly body?: Bytes | undefined;
  /** The caller's IP address, if it came over a socket. */
  readonly address?: string | undefined;
  /** Fires when the caller has gone, or the hub stops. */
  readonly signal: AbortSignal;
}

/** What a handler returns for anything but a 200 with JSON. */
export class Reply {
  constructor(
    readonly status: number,
    readonly headers: Readonly<Record<string, string>> = {},
    readonly body: Bytes = "",
  ) {}

  static json(status: number, value: unknown, headers: Readonly<Record<string, string>> = {}): Reply {
    return new Reply(status, { "content-type": "application/json; charset=utf-8", ...headers }, JSON.stringify(value));
  }
}

type ParamNames<Path extends string> = Path extends `${string}:${infer Rest}`
  ? Rest extends `${infer Name}/${infer Tail}`
    ? Name | ParamNames<Tail>
    : Rest
  : Path extends `${string}*`
    ? "*"
    : never;

export interface Call<Path extends string, A extends Access, Body, Query> {
  readonly hub: Hub;
  readonly caller: CallerOf<A>;
  /** The caller's name for the event log. */
  readonly actor: string;
  /** Decoded. `:env`, `:node`, `:stack` and `:sha` are well-formed, though they may name nothing. */
  readonly params: Readonly<Record<ParamNames<Path>, string>>;
  readonly query: Query;
  readonly body: Body;
  /** The text that `body` was read from. */
  readonly rawBody: string;
  readonly request: HubRequest;
}

export interface RouteSpec<Path extends string, A extends Access, Body, Query, Result> {
  readonly method: Method;
  /** With `:name` for one segment, and a final `*` for the rest. */
  readonly path: Path;
  readonly summary: string;
  readonly access: A;
  readonly query?: z.ZodType<Query>;
  /** A JSON body. Without it, the handler may read `request.body` itself. */
  readonly body?: z.ZodType<Body>;
  /** For the OpenAPI document, when `body` lets anything pass so that the handler can word its own refusals. */
  readonly bodyShape?: z.ZodType;
  readonly maxBodyBytes?: number;
  /** Without it the handler can return no JSON, so the OpenAPI document lacks no schema. */
  readonly reply?: z.ZodType<Result>;
  /** Media types, for a body or a reply that is not JSON. */
  readonly consumes?: string;
  readonly produces?: string;
  /** Throws a `Failure` to refuse. Returning nothing gives a 204. */
  handle(call: Call<Path, A, Body, Query>): Promise<NoInfer<Result> | Reply>;
}

export type Route = RouteSpec<string, Access, unknown, unknown, unknown>;

/** Declares a route. The server, the OpenAPI document and the test of who may call what are all made from these. */
export function route<Path extends string, const A extends Access, Body = undefined, Query = undefined, Result = void>(
  spec: RouteSpec<Path, A, Body, Query, Result>,
): Route {
  return spec as unknown as Route;
}
