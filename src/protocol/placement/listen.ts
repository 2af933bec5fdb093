import { Failure } from "../../core/failure.ts";
import { ENDPOINT_PORT } from "./authority.ts";

/** The `placement.listen` of a node that is inspected over its long poll. */
export const NO_LISTENER = "none";

/** Reads `HOST:PORT`, `HOST`, `:PORT` or `PORT`. With no host, every address of the node is meant. */
export function parseListen(text = ""): { host: string | undefined; port: number } {
  const parts = /^(?:\[([^\]]+)\]|([^:[\]]*))(?::(\d+))?$/.exec(/^\d+$/.test(text) ? `:${text}` : text);
  const port = Number(parts?.[3] ?? ENDPOINT_PORT);
  if (parts && text !== NO_LISTENER && port >= 1 && port <= 65_535)
    return { host: parts[1] ?? (parts[2] || undefined), port };
  throw new Failure("CONFIG_INVALID", `\`placement.listen\` is ${JSON.stringify(text)}, which is no address.`, {
    remedy: `Write it like 0.0.0.0:${ENDPOINT_PORT} or [::]:${ENDPOINT_PORT}.`,
  });
}

/** Where a node listens so that it answers at `address`. */
export function listenFor(address: string | null): string {
  if (address === null) return NO_LISTENER;
  const { protocol, hostname, port } = new URL(address);
  // The endpoint speaks no TLS, so such an address is a proxy's.
  if (protocol === "https:") return `:${ENDPOINT_PORT}`;
  const loopback = /^(127(\.\d+){3}|\[::1\])$/.test(hostname);
  return `${loopback ? hostname : ""}:${port || 80}`;
}
