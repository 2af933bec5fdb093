import { expect, test } from "vitest";
import { spareModel } from "../../../../src/node/stack/swap/spare.ts";
import { planBatches } from "../../../../src/node/stack/swap/swap.ts";
import { describeWay, foreseenWay, publishingOf, targetOf, wayOf } from "../../../../src/node/stack/swap/ways.ts";

const order = (order: string) => ({ deploy: { update_config: { order } } });
const web = { drivers: ["bridge"], listens: true, bound: false, webPorts: [80], neededBytes: 1, freeBytes: 2 };

test.each([
  ["a web service", {}, {}, {}, "swap"],
  ["one that answers no HTTP", {}, {}, { webPorts: [] }, "hold"],
  ["one that listens on nothing", {}, {}, { webPorts: [], listens: false }, "replace"],
  ["one with a writable mount", {}, { writesData: true }, {}, "hold"],
  ["one with a fixed address", { networks: { net: { ipv4_address: "10.0.0.5" } } }, {}, {}, "hold"],
  ["one with a device", { devices: ["/dev/ttyUSB0"] }, {}, {}, "hold"],
  ["one that listens on its own name", { command: ["serve", "--bind", "app:80"] }, {}, { bound: true }, "hold"],
  ["one on the host's network", { network_mode: "host", ...order("start-first") }, {}, {}, "replace"],
  ["one in another's network", { network_mode: "service:vpn" }, {}, {}, "replace"],
  ["one on a macvlan network", {}, {}, { drivers: ["macvlan"] }, "replace"],
  ["stop-first", order("stop-first"), {}, {}, "hold"],
  ["start-first, whatever it is", order("start-first"), { writesData: true }, { webPorts: [] }, "swap"],
  ["start-first with a single owner", order("start-first"), { singleOwner: true }, {}, "hold"],
  ["one for which memory is short", {}, {}, { neededBytes: 3 }, "hold"],
  ["any where no rules can be made", {}, {}, { obstacle: "no iptables" }, "replace"],
])("%s goes its way", (_, definition, defined, seen, way) => {
  const model = { name: "shop", services: { app: definition } };
  const facts = { service: "app", model, writesData: false, singleOwner: false, ...defined };
  expect(wayOf(facts, { ...web, ...seen }).way).toBe(way);
});

test("a published port follows the new definition, and one that it drops leads nowhere", () => {
  const binding = { hostAddress: "0.0.0.0", hostPort: 8080, port: 80 };
  const targets = ["8080:3000", "8080-8082:80", ":80", "9090:80"].map((entry) => {
    const [published, target] = entry.split(":");
    return targetOf(binding, [{ published, target: Number(target) }]);
  });
  expect(targets).toEqual([3000, 80, 80, undefined]);
});

test("a UDP port follows only a UDP entry, and a long range of them stays with the old container", () => {
  const udp = (count: number) =>
    Array.from({ length: count }, (_, at) => ({ published: String(443 + at), target: 8443, protocol: "udp" }));
  const binding = { hostAddress: "0.0.0.0", hostPort: 443, port: 8443 };
  const target = (ports: object[], more = {}) => targetOf({ ...binding, ...more }, publishingOf({ ports }));
  expect([target(udp(1), { udp: true }), target(udp(1)), target(udp(100), { udp: true })]).toEqual([
    8443,
    undefined,
    undefined,
  ]);
});

test("replicas go so many at a time, and the broken and the surplus go with the first", () => {
  const replicas = ["a", "b", "dead", "c", "d"].map((id) => ({ id, state: id === "dead" ? "exited" : "running" }));
  const batches = planBatches(replicas, { size: 2, surplus: 1 }).map((batch) => batch.map(({ id }) => id));
  expect(batches).toEqual([["a", "b", "dead", "d"], ["c"]]);
});

test("a spare has none of the names, labels, addresses and ports that lead to its service", () => {
  const app = {
    container_name: "app",
    hostname: "api",
    labels: { "traefik.enable": "true" },
    networks: { net: { aliases: ["api"], ipv4_address: "10.0.0.5" } },
    ports: [
      { host_ip: "127.0.0.1", published: "8080", target: 80 },
      { published: "8080", target: 80, protocol: "udp" },
    ],
  };
  const model = { name: "shop", services: { app }, networks: { net: { name: "shop_net", driver: "bridge" } } };
  const spares = spareModel(model, {
    service: "app",
    olds: [{ mounts: [] }],
    anonymous: [],
    hostPorts: [[61_000, 61_001]],
  });
  expect(spares.networks).toEqual({ net: { name: "shop_net", external: true } });
  expect(spares.services).toEqual({
    "app-spare": expect.objectContaining({
      container_name: "shop-app-spare",
      hostname: "api-spare",
      labels: { "traefik.enable": "false", "dev.tugd.spare": "app", "dev.tugd.spare-ports": "61000,61001" },
      networks: { net: {} },
      ports: [
        { host_ip: "127.0.0.1", published: "61000", target: 80 },
        { published: "61001", target: 80, protocol: "udp" },
      ],
    }),
  });
});

test.each([
  [
    false,
    "web is swapped without a gap if it answers HTTP or TLS on a port that is published, proxied or under `verify`.",
  ],
  [true, "web is stopped first, while new connections wait: it has a writable mount."],
])("with no node to ask, a service that writes data (%s) is told as far as its file shows", (writesData, words) => {
  const model = { name: "shop", services: { web: {} } };
  expect(describeWay("web", foreseenWay({ service: "web", model, writesData, singleOwner: false }))).toBe(words);
});
