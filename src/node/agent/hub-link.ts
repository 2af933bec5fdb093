import { Failure } from "../../core/failure.ts";
import { VERSION } from "../../core/version.ts";
import type { Clock } from "../../platform/clock.ts";
import { type Http, type HttpResponse, isSuccess, readReply, type Server, urlAt } from "../../platform/http/http.ts";
import { hubFailure } from "../../platform/hub/replies.ts";
import type { Credentials } from "../credentials/credentials.ts";
import type { AgentState } from "./memory.ts";

export const HUB_TIMEOUT_MS = 20_000;

export interface HubCall {
  /** How messages name the request, such as `the check-in`. */
  readonly what: string;
  readonly signal: AbortSignal;
  readonly timeoutMs?: number;
  readonly answerMs?: number;
  readonly stallMs?: number;
}

interface Parts {
  readonly url: string;
  readonly server: Server;
  readonly http: Http;
  readonly credentials: Credentials;
  readonly clock: Clock;
  readonly state: Pick<AgentState, "quiet">;
}

/** The agent's line to its hub. Every call carries the bearer, and none goes out while the hub has asked for quiet. */
export class HubLink {
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  get url(): string {
    return this.#parts.url;
  }

  get server(): Server {
    return this.#parts.server;
  }

  get credentials(): Credentials {
    return this.#parts.credentials;
  }

  /** Gives the JSON of a successful reply, and throws for any other. */
  async post(route: string, json: unknown, call: HubCall): Promise<unknown> {
    const response = await this.send(urlAt(this.url, route), call, JSON.stringify(json));
    if (!isSuccess(response.status)) throw await this.failureOf(response, call.what);
    return (await readReply(response, this.server)).json;
  }

  /** A POST of JSON when there is a body, else a GET. `url` must be at the hub's origin. */
  async send(
    url: string,
    { signal, timeoutMs = HUB_TIMEOUT_MS, answerMs, stallMs }: HubCall,
    body?: string,
  ): Promise<HttpResponse> {
    const leftMs = this.quietMs();
    if (leftMs > 0) {
      const fact = `The hub asked this node to wait, and ${Math.ceil(leftMs / 1000)} s of that are left.`;
      throw new Failure("RATE_LIMITED", fact, { remedy: "It will be asked again after that.", retryAfterMs: leftMs });
    }
    const { http, server, credentials } = this.#parts;
    const request = { server, url, body, signal, timeoutMs, answerMs, stallMs, method: body ? "POST" : "GET" } as const;
    const headers = { "user-agent": `tugd/${VERSION}`, ...(body && { "content-type": "application/json" }) };
    return credentials.withBearer((bearer) => http.send({ ...request, headers: { ...headers, ...bearer } }), signal);
  }

  /** Names an answer other than success, and remembers its `Retry-After`. */
  async failureOf(response: HttpResponse, what: string): Promise<Failure> {
    const { clock, state } = this.#parts;
    const failure = hubFailure(await readReply(response, this.server), what, clock.now());
    if (failure.retryAfterMs) state.quiet = { from_ms: clock.now(), until_ms: clock.now() + failure.retryAfterMs };
    return failure;
  }

  /** What is left of the hub's `Retry-After`. */
  quietMs(): number {
    const { quiet } = this.#parts.state;
    const now = this.#parts.clock.now();
    return quiet && quiet.from_ms <= now ? Math.max(0, quiet.until_ms - now) : 0;
  }
}
