// Traefik takes up a change up to 2 s late, and nothing tells when it has. But it need not be waited for if all that it
// may have seen meanwhile leads to the same address. So where it can, a placeholder's labels name the service's own. No I/O.
import { isIPv4 } from "node:net";
import type { ContainerDetails } from "../../../platform/engine/engine.ts";

type Labels = ContainerDetails["labels"];
type Member = Pick<ContainerDetails, "project" | "service" | "labels" | "attachments" | "exposed">;
type Neighbour = Pick<ContainerDetails, "labels" | "attachments">;

/** Marks a placeholder to whose own address Traefik sends nothing. */
export const LEADS_HOME_LABEL = "dev.tugd.leads-home";
const IMAGE = "org.opencontainers.image";
const SERVICE = /^traefik\.http\.services\.[^.]+/i;
const SERVER = /^traefik\.http\.services\.[^.]+\.loadbalancer\.server\.(?:port|scheme)$/i;
/** These go by the container's address, or have one of their own. */
const OTHER_ROUTES =
  /^(?:caddy(?:[._]|$)|traefik\.(?:tcp|udp)\.|traefik\.http\.services\.[^.]+\.(?!loadbalancer\.)|traefik\..*\.url$)/i;

const isTraefik = ({ labels }: Neighbour): boolean => labels[`${IMAGE}.title`]?.toLowerCase() === "traefik";

/** The keys of `loadbalancer.server` by which a version can be given a URL. With any other it would drop the routes. */
const DIALECTS: readonly { versions: RegExp; keys(url: string, port: string): Labels }[] = [
  // These have no key for it. They join scheme, address and port as text, so the last two become the URL's fragment.
  { versions: /^v?(?:2\.\d+|3\.[0-3])\./, keys: (url, port) => ({ scheme: `${url}#`, port }) },
  { versions: /^v?3\.\d+\./, keys: (url) => ({ url }) },
];

function dialectOf({ labels }: Neighbour): (typeof DIALECTS)[number] | undefined {
  const version = labels[`${IMAGE}.vendor`] === "Traefik Labs" ? labels[`${IMAGE}.version`] : undefined;
  return DIALECTS.find(({ versions }) => versions.test(version ?? ""));
}

/** The labels of a placeholder for `member`. Where it is not certain what Traefik would make of them, they stay as they are. */
export function leadingTraefikHome(member: Member, neighbours: readonly Neighbour[]): Labels {
  const { labels, project, service, exposed = [] } = member;
  const proxies = neighbours.filter(isTraefik);
  const names = Object.keys(labels);
  const [dialect, ...others] = new Set(proxies.map(dialectOf));
  if (!dialect || others.length > 0 || names.some((name) => OTHER_ROUTES.test(name))) return labels;
  const read = (wanted: string): string | undefined =>
    Object.entries(labels).find(([name]) => name.toLowerCase() === wanted.toLowerCase())?.[1];
  const address = addressFor(member, proxies, read("traefik.docker.network"));
  // Without labels for one, Traefik makes up a service of this name, on the lowest port.
  const madeUp = `traefik.http.services.${`${service}_${project}`.match(/[a-z\d]+/gi)?.join("-")}`;
  const [lowest] = exposed.map((port) => Number.parseInt(port, 10)).sort((a, b) => a - b);
  const defined = [...new Set(names.flatMap((name) => SERVICE.exec(name)?.[0] ?? []))];
  const urls: [string, string][] = [];
  for (const part of defined.length > 0 ? defined : [madeUp]) {
    const server = `${part}.loadbalancer.server`;
    const port = read(`${server}.port`) || lowest;
    if (!address || !port) return labels;
    const keys = dialect.keys(`${read(`${server}.scheme`) || "http"}://${address}:${port}`, String(port));
    for (const [key, value] of Object.entries(keys)) urls.push([`${server}.${key}`, value]);
  }
  const kept = Object.entries(labels).filter(([name]) => !SERVER.test(name));
  return Object.fromEntries([...kept, ...urls, [LEADS_HOME_LABEL, "true"]]);
}

/** On the network that the label names, or else on the only one that it shares with each of the proxies. */
function addressFor({ attachments = [] }: Member, proxies: readonly Neighbour[], named = ""): string | undefined {
  const shared = attachments.filter(({ network }) =>
    proxies.every((proxy) => proxy.attachments?.some((one) => one.network === network)),
  );
  const chosen = attachments.find(({ network }) => network === named) ?? (shared.length === 1 ? shared[0] : undefined);
  return chosen?.addresses.find(isIPv4);
}
