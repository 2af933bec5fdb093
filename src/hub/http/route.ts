import type { Channel } from "../../platform/channel.ts";
import type { ErrorBody } from "../../protocol/checkin.ts";
import type { Contract, ParamNames, Parsed } from "../../protocol/routes/contract.ts";
import type { CallerOf } from "../auth/caller.ts";
import type { Hub } from "../hub.ts";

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

const NO_UPGRADE: ErrorBody = {
  code: "HUB_REFUSED",
  detail: "This route is a WebSocket, and the request reached the hub as a plain one.",
  remedy: "Have the reverse proxy before the hub pass the headers `Upgrade` and `Connection` on.",
};

/** For a route that becomes a WebSocket. As a reply, it is what a request gets that does not ask for one. */
export class StreamReply extends Reply {
  constructor(readonly serve: (channel: Channel) => void) {
    super(426, { "content-type": "application/json; charset=utf-8" }, JSON.stringify(NO_UPGRADE));
  }
}

export interface Call<C extends Contract> {
  readonly hub: Hub;
  readonly caller: CallerOf<C["access"]>;
  /** The caller's name for the event log. */
  readonly actor: string;
  /** Decoded. `:env`, `:node`, `:stack` and `:sha` are well-formed, though they may name nothing. */
  readonly params: Readonly<Record<ParamNames<C["path"]>, string>>;
  readonly query: Parsed<C, "query">;
  readonly body: Parsed<C, "body">;
  /** The text that `body` was read from. */
  readonly rawBody: string;
  readonly request: HubRequest;
}

/** Throws a `Failure` to refuse. Returning nothing gives a 204. */
export type Handler<C extends Contract, More = unknown> = (
  call: Call<C> & More,
) => Promise<Parsed<C, "reply", void> | Reply>;

export interface Route extends Contract {
  handle(call: Omit<Call<Contract>, "query" | "body"> & { query: unknown; body: unknown }): Promise<unknown>;
}

/** Binds a handler to its contract. The server, the OpenAPI document and the test of who may call what use these. */
export function route<const C extends Contract>(contract: C, handle: NoInfer<Handler<C>>): Route {
  return { ...contract, handle: handle as unknown as Route["handle"] };
}
