import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Readable } from "node:stream";
import type { Dispatcher } from "undici";
import call from "undici/lib/api/api-request.js";
import Agent from "undici/lib/dispatcher/agent.js";
import { errnoOf, Failure, messageOf } from "../core/failure.ts";
import { engineAddress } from "./compose-program.ts";

const TIMEOUT_MS = 20_000;
/** What Docker's own clients take for a `tcp://` address with no port. */
const TCP_PORT = 2375;

export interface EngineRequest {
  readonly method?: "GET" | "POST" | "DELETE";
  readonly query?: Record<string, string | number | object>;
  readonly json?: object;
  readonly timeoutMs?: number;
  /** Statuses that are an answer, such as 404 for "there is none". The call then gives `undefined`. */
  readonly absent?: readonly number[];
}

/** HTTP to the engine at `DOCKER_HOST`. Paths carry no API version, so every engine answers in its own. */
export class EngineSocket {
  readonly #address: string;
  readonly #env: NodeJS.ProcessEnv;
  #connection: { origin: string; agent: Dispatcher } | undefined;

  constructor(env: NodeJS.ProcessEnv) {
    this.#address = engineAddress(env);
    this.#env = env;
  }

  async bytes(path: string, request: EngineRequest = {}): Promise<Buffer | undefined> {
    const signal = AbortSignal.timeout(request.timeoutMs ?? TIMEOUT_MS);
    const { statusCode, body } = await this.#send(path, request, signal);
    const content = Buffer.from(await body.arrayBuffer().catch((error: unknown) => this.#unreachable(error)));
    if (request.absent?.includes(statusCode)) return undefined;
    if (statusCode < 400) return content;
    throw new Failure("ENGINE_UNAVAILABLE", `The Docker engine answered ${statusCode}: ${content.toString().trim()}`);
  }

  async json<T>(path: string, request: EngineRequest = {}): Promise<T | undefined> {
    const content = await this.bytes(path, request);
    try {
      return content && JSON.parse(content.toString());
    } catch (error) {
      return this.#unreachable(error);
    }
  }

  /** An answer that goes on until `signal` fires. */
  async stream(path: string, request: EngineRequest, signal: AbortSignal): Promise<Readable> {
    const { statusCode, body } = await this.#send(path, request, signal);
    // The reader may never start; an abort must not then be an unhandled error.
    body.on("error", () => undefined);
    if (statusCode < 400) return body;
    body.destroy();
    throw new Failure("ENGINE_UNAVAILABLE", `The Docker engine answered ${statusCode} to ${path}.`);
  }

  async close(): Promise<void> {
    await this.#connection?.agent.destroy();
    this.#connection = undefined;
  }

  async #send(path: string, request: EngineRequest, signal: AbortSignal): Promise<Dispatcher.ResponseData> {
    const query = Object.entries(request.query ?? {}).map(
      ([key, value]) => `${key}=${encodeURIComponent(typeof value === "object" ? JSON.stringify(value) : value)}`,
    );
    try {
      this.#connection ??= this.#connect();
      return await call.call(this.#connection.agent, {
        origin: this.#connection.origin,
        path: query.length > 0 ? `${path}?${query.join("&")}` : path,
        method: request.method ?? "GET",
        headers: request.json ? { "content-type": "application/json" } : {},
        body: request.json ? JSON.stringify(request.json) : null,
        headersTimeout: request.timeoutMs ?? TIMEOUT_MS,
        bodyTimeout: 0,
        signal,
      });
    } catch (error) {
      return this.#unreachable(error);
    }
  }

  #connect(): { origin: string; agent: Dispatcher } {
    const [scheme, place = ""] = this.#address.split("://");
    if (scheme === "unix") return { origin: "http://docker", agent: new Agent({ connect: { socketPath: place } }) };
    if (scheme !== "tcp") {
      throw new Failure("DOCKER_MISSING", `tugd cannot use the engine at ${this.#address}.`, {
        remedy: "Run tugd on the engine's own host, with a unix:// or tcp:// address in DOCKER_HOST.",
      });
    }
    const authority = /:\d+\/?$/.test(place) ? place : `${place}:${TCP_PORT}`;
    if (!this.#env.DOCKER_TLS_VERIFY) return { origin: `http://${authority}`, agent: new Agent({}) };
    const folder = this.#env.DOCKER_CERT_PATH ?? join(this.#env.HOME ?? "/", ".docker");
    const [ca, cert, key] = ["ca", "cert", "key"].map((name) => readFileSync(join(folder, `${name}.pem`)));
    return { origin: `https://${authority}`, agent: new Agent({ connect: { ca, cert, key } }) };
  }

  #unreachable(cause: unknown): never {
    if (cause instanceof Failure) throw cause;
    const errno = errnoOf(cause);
    if (errno === "ENOENT" || errno === "ECONNREFUSED" || errno === "EACCES") {
      const remedy =
        errno === "EACCES"
          ? "Run tugd as root, or as a member of the docker group."
          : "Start Docker, or set DOCKER_HOST.";
      throw new Failure("DOCKER_MISSING", `No Docker engine answers at ${this.#address} (${errno}).`, {
        remedy,
        cause,
      });
    }
    throw new Failure("ENGINE_UNAVAILABLE", `The Docker engine at ${this.#address} failed: ${messageOf(cause)}.`, {
      remedy: "See whether `docker info` works.",
      cause,
    });
  }
}
