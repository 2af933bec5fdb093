import { expect, test } from "vitest";
import { isIdle } from "../../src/node/stack/swap/waits.ts";
import { ruleTexts } from "../../src/platform/engine/traffic/iptables.ts";
import { toNetwork } from "../../src/platform/engine/traffic/networks.ts";
import { parseConnections, parseListening, parseWebPorts } from "../../src/platform/engine/traffic/sockets.ts";

function hostRules(hostAddress: string, { output = "! -d 127.0.0.0/8 ", filter = [] } = {}) {
  const nat = [
    `-A OUTPUT ${output}-m addrtype --dst-type LOCAL -j DOCKER`,
    "-A DOCKER ! -i br-1 -p tcp -m tcp --dport 61000 -j DNAT --to-destination 172.18.0.3:80",
  ];
  const ports = [{ from: { hostAddress, hostPort: 8080, port: 80 }, to: { hostAddress, hostPort: 61_000, port: 80 } }];
  const [host] = ruleTexts("tugd-x", { clients: [], ports }, new Map([[4, { nat, filter }]]));
  const inOrder = host.nat.replaceAll(" -m comment --comment tugd-x", "").split("\n").reverse();
  return { nat: inOrder.filter((line) => line.includes("8080")), filter: host.filter };
}

test("a port on 127.0.0.1 gets no rule that another machine could meet", () => {
  expect(hostRules("127.0.0.1").nat).toEqual([
    "-I OUTPUT -d 127.0.0.1 -p tcp --syn --dport 8080 -j DNAT --to-destination :61000",
  ]);
});

test("on an engine without docker-proxy, loopback goes straight to the spare, as the engine's own rule would send it", () => {
  expect(hostRules("127.0.0.1", { output: "" }).nat[0]).toMatch(/--to-destination 172\.18\.0\.3:80$/);
});

test("the host's firewall says of a spare's port what it says of the service's", () => {
  const filter = [
    { place: 2, line: "-A ufw-user-input -p tcp -m tcp --dport 22 -j ACCEPT" },
    { place: 3, line: "-A ufw-user-input -s 10.0.0.0/8 -p tcp -m multiport --dports 80,8000:8100 -j ACCEPT" },
  ];
  expect(hostRules("0.0.0.0", { filter }).filter).toBe(
    "-I ufw-user-input 3 -s 10.0.0.0/8 -p tcp -m tcp --dport 61000 -m comment --comment tugd-x -j ACCEPT",
  );
});

test("the next addresses are the lowest that are free", () => {
  const Config = [{ Subnet: "172.18.0.0/16", Gateway: "172.18.0.1" }, { Subnet: "fd78::/64" }];
  const Containers = { a: { IPv4Address: "172.18.0.3/16", IPv6Address: "fd78::2/64" } };
  const { free } = toNetwork({ Name: "net", Driver: "bridge", IPAM: { Config }, Containers });
  expect(free.map((family) => family.slice(0, 2))).toEqual([
    ["172.18.0.2", "172.18.0.4"],
    ["fd78::3", "fd78::4"],
  ]);
});

test("the engine's resolver on loopback is no port of the container's", () => {
  const table = ["0B00007F:A1B2", "00000000:0050", `${"0".repeat(24)}01000000:1F90`].map(
    (local, at) => `   ${at}: ${local} 00000000:0000 0A 00000000:00000000`,
  );
  expect(parseListening(table.join("\n"))).toMatchObject({ ports: [80], bound: false });
});

test("HTTP, TLS and HTTP/2 count as web, and Redis and silence do not", () => {
  const hex = (text: string) => Buffer.from(text).toString("hex");
  const answers = [`80 ${hex("HTTP/")}`, "443 1503030002", "50051 0000060400", `6379 ${hex("-ERR ")}`, "5432 "];
  expect(parseWebPorts(answers.join("\n"))).toEqual([80, 443, 50_051]);
});

test.each([
  ["answered long ago", "0 0", "lastsnd:9000 lastrcv:9010", true],
  ["answered just now", "0 0", "lastsnd:100 lastrcv:110", false],
  ["still waiting for its answer", "0 0", "lastsnd:20000 lastrcv:9000", false],
  ["stalled with data unsent", "0 4096", "lastsnd:9000 lastrcv:9010", false],
  ["pausing between pushed messages", "0 0", "lastsnd:5000 lastrcv:60000", false],
])("a connection that is %s", (_, queues, times, idle) => {
  const text = `LISTEN 0 511 *:80 *:*\nESTAB ${queues} 10.0.0.2:80 10.0.0.9:40000\n\t cubic bytes_received:80 data_segs_out:1 ${times}\nESTAB 0 9 10.0.0.2:40001 10.0.0.7:5432\nproxied\n`;
  expect(parseConnections(text).map(isIdle)).toEqual([idle]);
});
