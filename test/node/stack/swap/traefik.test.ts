import { expect, test } from "vitest";
import { leadingTraefikHome } from "../../../../src/node/stack/swap/traefik.ts";
import { traefikImage } from "../../../lab/web/web.ts";

const on = (...networks: number[]) =>
  networks.map((at) => ({ network: `net${at}`, addresses: [`fd78:${at}::2`, `10.0.${at}.2`], aliases: [] }));
const proxy = (version = "v3.4.0", ...networks: number[]) => ({
  labels: traefikImage(version).labels,
  attachments: on(1, ...networks),
});
const router = { "traefik.http.routers.web.rule": "Host(`shop`)" };
const member = (labels = {}, more = {}) => ({
  project: "my_shop",
  service: "web",
  labels: { ...router, ...labels },
  attachments: on(2, 1),
  exposed: ["443/tcp", "80/tcp"],
  ...more,
});
const api = "traefik.http.services.api.loadbalancer";
const madeUp = "traefik.http.services.web-my-shop.loadbalancer.server.url";

test.each([
  ["the service that Traefik makes up", {}, { [madeUp]: "http://10.0.1.2:80" }],
  [
    "a service with a port and a scheme",
    { "traefik.http.services.api.loadBalancer.server.Port": "8443", [`${api}.server.scheme`]: "https" },
    { [`${api}.server.url`]: "https://10.0.1.2:8443" },
  ],
  [
    "a service with other settings",
    { [`${api}.sticky.cookie`]: "true" },
    { [`${api}.sticky.cookie`]: "true", [`${api}.server.url`]: "http://10.0.1.2:80" },
  ],
  [
    "the network that a label names",
    { "traefik.docker.network": "net2" },
    { "traefik.docker.network": "net2", [madeUp]: "http://10.0.2.2:80" },
  ],
])("a placeholder leads Traefik to the service's own address: %s", (_, labels, led) => {
  expect(leadingTraefikHome(member(labels), [proxy()])).toEqual({ ...router, ...led, "dev.tugd.leads-home": "true" });
});

test.each(["v2.11.2", "v3.0.0", "v3.3.7"])("so does it for Traefik %s, which has no label for a URL", (version) => {
  expect(leadingTraefikHome(member({ [`${api}.server.scheme`]: "h2c" }), [proxy(version)])).toEqual({
    ...router,
    [`${api}.server.scheme`]: "h2c://10.0.1.2:80#",
    [`${api}.server.port`]: "80",
    "dev.tugd.leads-home": "true",
  });
});

test.each([
  ["no neighbour is known to be Traefik", member(), [{ labels: {}, attachments: on(1) }]],
  ["Traefik is 1.7", member(), [proxy("v1.7.34")]],
  ["Traefik is 4.0", member(), [proxy("v4.0.0")]],
  ["Traefik does not tell its version", member(), [proxy("")]],
  ["one of two is 2.11", member(), [proxy(), proxy("v2.11.4")]],
  ["Traefik shares two networks with it", member(), [proxy("v3.7.1", 2)]],
  ["it has a TCP route", member({ "traefik.tcp.routers.db.rule": "HostSNI(`*`)" }), [proxy()]],
  ["Caddy follows its labels too", member({ caddy: "shop" }), [proxy()]],
  ["it has a URL of its own", member({ [`${api}.server.url`]: "http://elsewhere" }), [proxy()]],
  ["it has no port", member({}, { exposed: [] }), [proxy()]],
])("its labels stay as they are if %s", (_, container, neighbours) => {
  expect(leadingTraefikHome(container, neighbours)).toEqual(container.labels);
});
