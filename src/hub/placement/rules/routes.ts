import { canonicalJson } from "../../../core/canonical-json.ts";
import type { Route, RouteInstance } from "../../../protocol/placement/authority.ts";
import { own, withoutFinalSlash } from "../../../protocol/placement/ownership.ts";

const UNREADY_STATUS =
  /^(not[ _-]?ready|unready|unhealthy|unavailable|starting|loading|initializing|error|fail(ed)?|down)$/i;

/** Follows a dotted path; a number is an array's index. */
function fieldAt(body: unknown, path: string): unknown {
  return path.split(".").reduce((value, step) => {
    if (Array.isArray(value)) return /^\d+$/.test(step) ? value[Number(step)] : undefined;
    return typeof value === "object" && value !== null ? own(value as Record<string, unknown>, step) : undefined;
  }, body);
}

export function saysUnready(body: unknown): boolean {
  const status = fieldAt(body, "status");
  const denies = ["ready", "healthy", "ok"].some((flag) => fieldAt(body, flag) === false);
  return denies || (typeof status === "string" && UNREADY_STATUS.test(status));
}

/** The path of the first field that the body lacks or has otherwise. */
export function firstMismatch(body: unknown, expected: Readonly<Record<string, unknown>>): string | undefined {
  return Object.keys(expected).find((path) => {
    const found = fieldAt(body, path);
    return found === undefined || canonicalJson(found) !== canonicalJson(expected[path]);
  });
}

export function selectRoute(service: string, role: string, instances: RouteInstance[]): Route {
  const selected = instances.find(({ problem }) => problem === null);
  return { service, role, selected_node: selected?.node ?? null, url: selected?.url ?? null, instances };
}

/** Traefik's dynamic configuration: `/STACK/ROLE/…` goes to the selected instance, and gets 503 while there is none. */
export function traefikConfig(routes: readonly Route[]): object {
  // Traefik rejects a section that is empty.
  if (routes.length === 0) return {};
  const parts = routes.map(traefikRoute);
  return {
    http: {
      routers: Object.fromEntries(parts.map(({ name, router }) => [name, router])),
      services: Object.fromEntries(parts.map(({ name, service }) => [name, service])),
      middlewares: Object.fromEntries(parts.flatMap(({ middlewares }) => middlewares)),
    },
  };
}

interface TraefikRoute {
  readonly name: string;
  readonly router: object;
  readonly service: object;
  readonly middlewares: [string, object][];
}

function traefikRoute({ service, role, url }: Route): TraefikRoute {
  // No name has a dot, so no two routes can share this one.
  const name = `${service}.${role}`;
  const prefix = `/${service}/${role}`;
  const target = url === null ? undefined : new URL(url);
  const basePath = withoutFinalSlash(target?.pathname ?? "");
  const middlewares: [string, object][] = [[`${name}.strip`, { stripPrefix: { prefixes: [prefix] } }]];
  if (basePath) middlewares.push([`${name}.base`, { addPrefix: { prefix: basePath } }]);
  return {
    name,
    router: {
      rule: `Path(\`${prefix}\`) || PathPrefix(\`${prefix}/\`)`,
      service: name,
      middlewares: middlewares.map(([middleware]) => middleware),
    },
    service: { loadBalancer: { passHostHeader: true, ...(target && { servers: [{ url: target.origin }] }) } },
    middlewares,
  };
}
