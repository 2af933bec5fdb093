import { invoke, noSuchRoute } from "../../src/hub/http/dispatch.ts";
import type { HubRequest } from "../../src/hub/http/route.ts";
import type { Hub } from "../../src/hub/hub.ts";

const isOpen = (part: string) => part === "*" || part.startsWith(":");

/** Gives a function that answers a request with no socket in between. */
export function dispatcherOf(hub: Hub) {
  // As in the server's router, a fixed segment wins over a parameter.
  const table = hub.routes
    .map((route) => ({ route, pattern: route.path.split("/") }))
    .sort((a, b) => a.pattern.filter(isOpen).length - b.pattern.filter(isOpen).length);
  const last = new Map<string, typeof table>();
  return async (request: HubRequest) => {
    const [path] = request.url.split("?");
    const [key, given] = [`${request.method} ${path}`, path.split("/")];
    for (const row of last.get(key) ?? table) {
      const params = row.route.method === request.method && match(row.pattern, given);
      if (!params) continue;
      last.set(key, [row]);
      return invoke(hub, row.route, params, request);
    }
    return noSuchRoute(request.method);
  };
}

function match(pattern: string[], given: string[]) {
  if (pattern.at(-1) === "*" ? given.length < pattern.length : given.length !== pattern.length) return undefined;
  if (pattern.some((part, at) => part !== given[at] && !isOpen(part))) return undefined;
  const params: Record<string, string> = {};
  try {
    for (const [at, part] of pattern.entries()) {
      if (part === "*") params[part] = decodeURIComponent(given.slice(at).join("/"));
      else if (isOpen(part)) params[part.slice(1)] = decodeURIComponent(given[at]);
    }
  } catch {
    return undefined;
  }
  return params;
}
