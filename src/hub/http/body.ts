import { Readable } from "node:stream";
import { capped, collect } from "../../core/chunks.ts";
import { Failure } from "../../core/failure.ts";
import type { HubRequest } from "./route.ts";

/** The body as it arrives. One that is too large is refused by its header if it has one, and is never read whole. */
export async function* boundedBody(request: HubRequest, maxBytes: number): AsyncGenerator<Uint8Array> {
  if (Number(request.headers["content-length"]) > maxBytes) throw tooLarge(maxBytes);
  yield* capped(chunksOf(request), maxBytes, () => tooLarge(maxBytes));
}

export async function readText(request: HubRequest, maxBytes: number): Promise<string> {
  const { body, headers } = request;
  const bytes = Number(headers["content-length"]);
  // A small body mostly comes with its headers, and iterating over a stream costs more than parsing a check-in.
  if (body instanceof Readable && bytes > 0 && bytes <= maxBytes && body.readableLength === bytes) {
    return body.read().toString();
  }
  return (await collect(boundedBody(request, maxBytes))).toString();
}

function chunksOf({ body = "" }: HubRequest): AsyncIterable<Uint8Array> | Uint8Array[] {
  if (typeof body === "string" || body instanceof Uint8Array) return [Buffer.from(body)];
  // A refusal half-way through the body must still reach the caller, so the socket stays open.
  return body instanceof Readable ? body.iterator({ destroyOnReturn: false }) : body;
}

function tooLarge(maxBytes: number): Failure {
  return new Failure("TOO_LARGE", `The hub takes at most ${maxBytes} bytes in this request.`, {
    remedy: "Send less, or raise the limit with `tugd hub serve --limit`.",
  });
}
