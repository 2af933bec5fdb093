// Sees and redirects connections through one helper container, in the engine's network namespace. From there it enters
// those of the engine's containers, and no other. So the agent's own machine is left alone if it is another.
import { isFailure } from "../../../core/failure.ts";
import { clipped } from "../../../core/text.ts";
import type { ExecResult } from "../engine.ts";
import { execIn } from "../exec.ts";
import { createHelper, removeOwn, removeWholly } from "../helper.ts";
import type { EngineSocket } from "../socket.ts";
import { streamsOf } from "../streams.ts";
import { type Family, type HostTables, ruleTexts, zoneText } from "./iptables.ts";
import { nftText } from "./nftables.ts";
import * as scripts from "./scripts.ts";
import { shellsOf } from "./shells.ts";
import { parseConnections, parseDropped, parseListening, parseWebPorts } from "./sockets.ts";
import { type HostState, RulesRefused, type Running, type Traffic } from "./traffic.ts";

const TIMEOUT_MS = 60_000;
/** Room for the sockets of a busy server. */
const KEPT_BYTES = 32 * 2 ** 20;
const MAX_REASON_LENGTH = 300;
const PROGRAMS = { 4: "iptables", 6: "ip6tables" } as const;
/** Shared with the engine, so that two changes to the older kind of tables cannot undo each other. */
const TABLES_LOCK = "/run/xtables.lock";

const placeOf = (where: Running | "host"): string => (where === "host" ? where : `${where.pid ?? 0}:${where.id}`);

/** A helper of this name that an earlier tugd has left is taken over, with the rules that it watches. */
export function trafficThrough(socket: EngineSocket, helperName: string): Traffic {
  const path = encodeURIComponent(helperName);
  let started: Promise<void> | undefined;
  /** The last of `prepare`, `leave` and `close`. They need not be waited for, so all else waits for them. */
  let settling: Promise<unknown> = Promise.resolve();
  let families: Family[] = [4];
  let usesNftables = false;
  let state: Promise<HostState> | undefined;
  const shells = shellsOf((command) => streamsOf(socket).exec(helperName, { command }));

  function inTurn(act: () => Promise<unknown>): Promise<void> {
    const done = settling.then(async () => void (await act()));
    settling = done.catch(() => undefined);
    return done;
  }
  const run = (script: string, ...args: (string | number)[]): Promise<ExecResult> =>
    settling.then(() => runNow(script, args));
  async function runNow(script: string, args: readonly (string | number)[]): Promise<ExecResult> {
    for (let tries = 0; ; tries++) {
      started ??= startHelper(socket, helperName);
      const attempt = started;
      await attempt;
      const result = await shells.run(script, args.map(String));
      if (result.exitCode !== null) return result;
      // An engine that is away is a delay, and no refusal.
      if (tries > 0) return socket.bytes("/_ping").then(() => result);
      // The helper ends by itself when it has long had nothing to do.
      if (started === attempt) started = undefined;
    }
  }
  const read = async (script: string, ...args: (string | number)[]): Promise<string> =>
    run(script, ...args).then(
      ({ output }) => output,
      (error: unknown) => (error instanceof RulesRefused ? "" : Promise.reject(error)),
    );
  async function change(script: string, ...args: (string | number)[]): Promise<void> {
    const { exitCode, output } = await run(script, ...args);
    if (exitCode !== 0) throw new RulesRefused(`iptables failed: ${clipped(output.trim(), MAX_REASON_LENGTH)}`);
  }

  const host = (): Promise<HostState> => (state ??= askHost());
  async function askHost(): Promise<HostState> {
    try {
      const { output } = await run(scripts.HOST);
      families = /^ipv6$/m.test(output) ? [4, 6] : [4];
      usesNftables = /^nftables$/m.test(output);
      return toHostState(output);
    } catch (error) {
      if (error instanceof RulesRefused) return { obstacle: error.message, freeMemoryBytes: 0, usedPorts: [] };
      throw error;
    }
  }

  function leave(): Promise<void> {
    state = undefined;
    return inTurn(() => {
      started = undefined;
      return shells.end();
    });
  }

  return {
    prepare: () => inTurn(() => runNow(":", []).catch(() => (started = undefined))),
    host,
    async listening(container) {
      const command = ["cat", "/proc/net/tcp", "/proc/net/tcp6", "/proc/net/arp"];
      const request = { command, timeoutMs: 5000, keptBytes: KEPT_BYTES };
      // If it was the engine that failed, the helper's turn says so.
      const own = started ? undefined : await execIn(socket, container.id, request).catch(() => undefined);
      const told = own?.output.includes("local_address");
      return parseListening(own && told ? own.output : await read(scripts.LISTENERS, placeOf(container)));
    },
    async webPorts(container, ports) {
      const address = container.attachments?.[0]?.addresses[0];
      if (!address || ports.length === 0) return [];
      return parseWebPorts(await read(scripts.GREET, placeOf(container), address, ...ports));
    },
    async frontPageBytes(container, port) {
      const address = container.attachments?.[0]?.addresses[0];
      return address ? Number(await read(scripts.FRONT_PAGE, placeOf(container), address, port)) || 0 : 0;
    },
    async connections(container) {
      const ports = new Set(container.bindings?.map(({ hostPort }) => hostPort));
      return parseConnections(await read(scripts.SOCKETS, placeOf(container), ...ports));
    },
    dropped: async (container) => parseDropped(await read(scripts.COUNTERS, placeOf(container))),
    async callers(name, clients, addresses) {
      const everyone = ["host" as const, ...clients];
      const output = await read(scripts.CALLERS, name, addresses.join(" "), ...everyone.map(placeOf));
      const lines = output.split("\n").map((line) => line.split(" "));
      return everyone.map((where) => {
        const own = lines.filter(([place]) => place === placeOf(where));
        return {
          id: where === "host" ? where : where.id,
          calls: own.reduce((sum, [, , calls]) => sum + (Number(calls) || 0), 0),
          waiting: own.some(([, kind]) => kind === "waiting"),
        };
      });
    },
    async setRules(name, rules) {
      await host();
      const programs = families.map((family) => PROGRAMS[family]);
      const saved = rules.ports?.length || rules.kept?.length ? await read(scripts.HOST_TABLES, name, ...programs) : "";
      const tables = new Map(families.map((family) => [family, { ...toTables(saved, family), usesNftables }]));
      if (rules.afresh && families.includes(6) && !usesNftables)
        await read(scripts.SET_ZONE, name, zoneText(name, rules.afresh));
      const texts = ruleTexts(name, rules, tables);
      await change(
        scripts.SET_RULES,
        name,
        Math.ceil((rules.forMs ?? 0) / 10),
        (rules.whileRunning ?? []).map(placeOf).join(" "),
        ...texts.flatMap(({ where, family, nat, filter, mangle = "" }) => [
          placeOf(where),
          PROGRAMS[family],
          nat,
          filter,
          mangle,
        ]),
        ...(usesNftables ? ["host", "nft", nftText(name, rules.ports ?? []), "", ""] : []),
      );
    },
    stands: async (name) => (await read(scripts.STANDS, name)).trim() === "stands",
    clearRules: (name, clients) => change(scripts.CLEAR_RULES, name, ...clients.map(placeOf)),
    leave,
    close: async () => void (await Promise.all([leave(), inTurn(() => removeOwn(socket, path))])),
  };
}

async function startHelper(socket: EngineSocket, name: string): Promise<void> {
  const path = encodeURIComponent(name);
  const runs = ({ State }: { State: { Running: boolean } }): boolean => State.Running;
  const running = await socket.json(`/containers/${path}/json`, { absent: [404] }, runs);
  if (running) return;
  if (running === false) await removeWholly(socket, name);
  const create = (Mounts: object[]): Promise<string> =>
    createHelper(socket, name, {
      Entrypoint: ["bash", "--norc", "-c", scripts.WATCHDOG],
      User: "0",
      Labels: { "traefik.enable": "false" },
      HostConfig: {
        NetworkMode: "host",
        PidMode: "host",
        UsernsMode: "host",
        // The last two are what it takes to enter a container's network namespace.
        CapAdd: ["NET_ADMIN", "NET_RAW", "SYS_ADMIN", "SYS_PTRACE"],
        SecurityOpt: ["no-new-privileges", "apparmor=unconfined", "label=disable"],
        // Debian reaches `iptables` through /etc/alternatives.
        Binds: ["/usr:/usr:ro", "/etc/alternatives:/etc/alternatives:ro"],
        Tmpfs: { "/run": "", "/tmp": "" },
        Mounts,
        AutoRemove: true,
      },
    });
  try {
    // A host that lacks the file has no use for it.
    const id = await create([{ Type: "bind", Source: TABLES_LOCK, Target: TABLES_LOCK }]).catch(() => create([]));
    await socket.bytes(`/containers/${id}/start`, { method: "POST", timeoutMs: TIMEOUT_MS });
  } catch (error) {
    if (!isFailure(error, "ENGINE_UNAVAILABLE")) throw error;
    // An engine that is away fails this too, and that is a delay and no obstacle.
    await socket.bytes("/_ping");
    throw new RulesRefused(`the engine did not start the helper: ${clipped(error.message, MAX_REASON_LENGTH)}`);
  }
}

function toHostState(output: string): HostState {
  const lacking = /^lacks (\S+)/m.exec(output)?.[1];
  const unruled = /^chain$/m.test(output) ? undefined : "the engine makes no iptables rules on this host";
  return {
    obstacle: lacking ? `the host lacks the program ${lacking}` : unruled,
    freeMemoryBytes: Number(/^MemAvailable: +(\d+) kB/m.exec(output)?.[1] ?? 0) * 1024,
    usedPorts: [...output.matchAll(/^port .*:(\d+)$/gm)].map(([, port]) => Number(port)),
  };
}

function toTables(saved: string, family: Family): HostTables {
  const rows = [...saved.matchAll(/^(\w+) (nat|filter) (\d+) (.*)$/gm)].filter((row) => row[1] === PROGRAMS[family]);
  const of = (table: string): HostTables["filter"] =>
    rows.filter((row) => row[2] === table).map(([, , , place, line = ""]) => ({ place: Number(place), line }));
  return { nat: of("nat").map(({ line }) => line), filter: of("filter") };
}
