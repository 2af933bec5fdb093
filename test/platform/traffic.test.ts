import { spawn } from "node:child_process";
import { expect, test } from "vitest";
import { hasAnswersOf, isPassedOn, watchRetries, watchUse } from "../../src/node/stack/swap/idle.ts";
import { ruleTexts } from "../../src/platform/engine/traffic/iptables.ts";
import { toNetwork } from "../../src/platform/engine/traffic/networks.ts";
import { nftText } from "../../src/platform/engine/traffic/nftables.ts";
import { shellsOf } from "../../src/platform/engine/traffic/shells.ts";
import {
  parseConnections,
  parseDropped,
  parseListening,
  parseWebPorts,
} from "../../src/platform/engine/traffic/sockets.ts";
import { tempDir } from "../lab/files.ts";

function hostRules(
  hostAddress: string,
  { output = "! -d 127.0.0.0/8 ", filter = [], udp = false, usesNftables = false } = {},
) {
  const nat = [
    `-A OUTPUT ${output}-m addrtype --dst-type LOCAL -j DOCKER`,
    `-A DOCKER ! -i br-1 ${udp ? "-p udp -m udp" : "-p tcp -m tcp"} --dport 61000 -j DNAT --to-destination 172.18.0.3:80`,
  ];
  const ports = [
    { from: { hostAddress, hostPort: 8080, port: 80, udp }, to: { hostAddress, hostPort: 61_000, port: 80 } },
  ];
  const [host] = ruleTexts("tugd-x", { clients: [], ports }, new Map([[4, { nat, filter, usesNftables }]]));
  const inOrder = host.nat.replaceAll(" -m comment --comment tugd-x", "").split("\n").reverse();
  const answers = inOrder.filter((line) => line.includes("POSTROUTING"));
  return { nat: inOrder.filter((line) => line.includes("--dport 8080")), answers, filter: host.filter };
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

test.each([
  ["0.0.0.0", ["MASQUERADE --to-ports 8080"]],
  ["10.0.0.1", ["SNAT --to-source 10.0.0.1:8080"]],
  ["127.0.0.1", []],
])("an answer whose translation the engine has deleted still leaves from the port on %s", (address, targets) => {
  const rule = "-I POSTROUTING -s 172.18.0.3 ! -o br-1 -p tcp ! --syn --sport 80 -j";
  expect(hostRules(address).answers).toEqual(targets.map((target) => `${rule} ${target}`));
});

test("UDP goes only to the spare itself, since a way to its docker-proxy would outlast it", () => {
  const targets = hostRules("0.0.0.0", { udp: true }).nat.map((line) => line.split(" -p udp --dport 8080 -j ")[1]);
  expect(targets).toEqual(["DNAT --to-destination 172.18.0.3:80", "DNAT --to-destination 172.18.0.3:80", "ACCEPT"]);
  expect(hostRules("127.0.0.1", { udp: true }).nat).toEqual([]);
});

test("a firewall in nftables meets no translated port, and connections that were moved outlast the rule that moves new ones", () => {
  expect(hostRules("0.0.0.0", { usesNftables: true }).nat.filter((line) => /PREROUTING.* :61000/.test(line))).toEqual(
    [],
  );
  expect(nftText("tugd-x", []).match(/^(flush|delete).*/gm)).toEqual(["flush chain inet tugd-x choose"]);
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

test.each([
  [["127.0.0.11:41394", "[::1]:8080", "127.0.0.53%lo:53", "0.0.0.0:80", "*:443", "[::]:443"], [80, 443], false],
  [["172.18.0.2:80"], [80], true],
  [["[fd78::2]:80"], [80], true],
])("by `ss`, %j listens on %j", (locals, ports, bound) => {
  const text = locals.map((local) => `LISTEN 0      511    ${local}   *:*`).join("\n");
  expect(parseListening(text)).toMatchObject({ ports, bound });
});

test("a client's address is as the engine writes it", () => {
  const peers = ["10.0.0.9:40000", "[::ffff:10.0.0.9]:40000", "[fd78::9]:40000"];
  const text = `LISTEN 0 511 *:80 *:*\n${peers.map((peer) => `ESTAB 0 0 10.0.0.2:80 ${peer}\n`).join("")}proxied\n`;
  expect(parseConnections(text).map(({ peer }) => peer)).toEqual(["10.0.0.9", "10.0.0.9", "fd78::9"]);
});

test("dropped attempts to connect are waited for from when their count last rose", () => {
  const counters = (drops: number) =>
    `TcpExt: ListenOverflows ListenDrops\nTcpExt: 1 ${drops}\nIpExt: InOctets\nIpExt: 9`;
  const mayRetry = watchRetries();
  const looks = Object.entries({ 0: 0, 1000: 2, 5000: 2, 5100: 3, 9000: 3, 10000: 3 });
  const waits = looks.map(([atMs, drops]) => mayRetry(parseDropped(counters(drops)), Number(atMs)));
  expect([waits, parseDropped("")]).toEqual([[false, true, true, true, true, false], 0]);
});

/** Those that a drain waits for, if it learns nothing more of them. */
function watchAll() {
  const sort = watchUse({ keepsSilent: true });
  return (all) => Object.values(sort(all)).flat();
}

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
  expect(watchAll()(parseConnections(text))).toHaveLength(idle ? 0 : 1);
});

/** Each is: exchanges, bytes received, bytes sent, and the milliseconds since the server and the client last spoke. */
function sockets(...all: number[][]) {
  const lines = all.map(
    ([times, received, sent, sentMs = 60_000, heardMs = sentMs], at) =>
      `ESTAB 0 0 10.0.0.2:80 10.0.0.9:${40_000 + at}\n\t bytes_sent:${sent} bytes_received:${received} data_segs_out:${times} data_segs_in:${times} lastsnd:${sentMs} lastrcv:${heardMs}`,
  );
  return parseConnections(`LISTEN 0 511 *:80 *:*\n${lines.join("\n")}\nproxied\n`);
}

test.each([
  ["a WebSocket that has never spoken is", [[1, 520, 129]], 1],
  ["a WebSocket that has exchanged some pings is", [[9, 568, 145]], 1],
  ["a stream that the server last pushed to is", [[1, 520, 9000, 60_000, 200_000]], 1],
  ["a connection that has fetched a page is not", [[1, 520, 4000]], 0],
  ["a connection that has fetched many short answers is not", [[20, 4000, 2880]], 0],
  [
    "a pool's connection with one short answer like the others' is not",
    [
      [1, 200, 144],
      [20, 4000, 2880],
    ],
    0,
  ],
  [
    "a WebSocket beside that pool is",
    [
      [1, 310, 129],
      [20, 4000, 2880],
    ],
    1,
  ],
])("after a silent minute, %s waited for", (_, all, count) => {
  expect(watchAll()(sockets(...all))).toHaveLength(count);
});

test.each([
  ["has had another request answered is idle", [50, 10_000, 20_000, 5], [52, 10_400, 20_800, 5], 0],
  ["is already at its next request is idle", [50, 10_000, 20_000, 5], [51, 10_400, 20_400, 9, 1], 0],
  ["has since asked for something slow is in use", [50, 10_000, 20_000, 5], [51, 10_400, 20_400, 1600, 1500], 1],
  ["is still at its download is in use", [50, 10_000, 20_000, 5, 100], [50, 10_000, 90_000, 5, 200], 1],
  ["is still at its upload is in use", [50, 10_000, 20_000, 90, 1], [50, 90_000, 20_000, 190, 1], 1],
  ["exchanges a WebSocket's short messages is in use", [50, 1000, 900, 5], [52, 1060, 960, 5], 1],
  ["has gone on to many requests after a slow answer is idle", [5, 900, 9000, 5, 1200], [25, 4900, 27_000, 5], 0],
  ["the server has been pushing to is in use", [5, 900, 9000, 5, 3000], [6, 1100, 9900, 5], 1],
])("a busy connection that %s", (_, first, then, count) => {
  const inUse = watchAll();
  expect([inUse(sockets(first)).length, inUse(sockets(then)).length]).toEqual([1, count]);
});

test.each([
  ["has fetched it once", [1, 520, 144], 143, true],
  ["has fetched it twice", [2, 1040, 286], 143, true],
  ["is a WebSocket", [1, 520, 166], 143, false],
  ["is a WebSocket with an upgrade of that very size", [1, 520, 129], 129, false],
  ["belongs to a service that did not answer", [1, 520, 144], 0, false],
])("the front page's size tells of a silent connection that %s", (_, socket, bytes, isPage) => {
  expect(hasAnswersOf(sockets(socket)[0], bytes)).toBe(isPage);
});

test("a proxy's silent connection is a WebSocket only while the proxy has a client that is as silent", () => {
  const [upstream, ...clients] = sockets([1, 520, 129, 60_000], [9, 900, 9000, 50], [3, 900, 4000, 60_200]);
  expect([[], clients.slice(0, 1), clients].map((some) => isPassedOn(upstream, some, 100))).toEqual([
    false,
    false,
    true,
  ]);
});

test("scripts share one shell, get their arguments as they are, and get another shell when it has ended", async () => {
  const children = [];
  const shells = shellsOf(async ([program, ...args]) => {
    const child = spawn(
      program,
      args.map((one) => one.replaceAll("/run/", `${folder}/`)),
    );
    children.push(child);
    const output = child.stdout.map((data) => ({ stream: "stdout", data }));
    return { input: child.stdin, output, end: async () => void child.stdin.end() };
  });
  const folder = tempDir();
  const args = ["", " a\\b\n$(c) ", "*"];

  expect(await shells.run('printf "<%s>" "$@"', args)).toEqual({ exitCode: 0, output: `<${args.join("><")}>` });
  expect(await shells.run("cat; echo no >&2; exit 113", [])).toEqual({ exitCode: 113, output: "no\n" });
  expect(children).toHaveLength(1);

  expect((await shells.run("kill -9 $$", [])).exitCode).toBeNull();
  expect([(await shells.run("true", [])).exitCode, children.length]).toEqual([0, 2]);
  await shells.end();
});
