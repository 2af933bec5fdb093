import type { Binding, Connection, Rules, Traffic } from "../../../src/platform/engine/traffic/traffic.ts";
import { wallMs } from "../kernel/process.ts";
import type { Box, Dockerd } from "./dockerd.ts";

const GIB = 2 ** 30;
const SIDE_PORT_MS = 5000;
const ADDRESSES = Array.from({ length: 30 }, (_, at) => `172.18.0.${at + 2}`);

const UNANSWERED = {
  id: "",
  port: 80,
  peer: "",
  pending: true,
  quietMs: 0,
  streamedMs: 0,
  receivedBytes: 80,
  sentBytes: 0,
  exchanges: 0,
};

const addressOf = (box: Box | undefined) => box?.attachments?.[0]?.addresses[0];

/**
 * A host's one network, and the rules on it. Only services that name `networks` are on it.
 * One listens on port 80 if its script has `httpd`, which answers HTTP, or `listen`, which does not.
 * With `SIDE_PORT` it listens on that too, from 5 s after its start.
 */
export class Wires {
  readonly rules = new Map<string, Rules>();
  /** Helpers that have not been closed, by name. */
  readonly helpers = new Set<string>();
  /** A client's connection to a container, which is in use until then. */
  readonly busyUntilMs = new WeakMap<Box, number>();
  /** The attempts to connect that a container's full listen queue has dropped. */
  readonly dropped = new WeakMap<Box, number>();
  obstacle: string | undefined;
  freeMemoryBytes = 4 * GIB;
  #lastPid = 100;

  constructor(private readonly dockerd: Dockerd) {}

  get running() {
    return [...this.dockerd.boxes.values()].filter((box) => box.state === "running" && addressOf(box));
  }

  get free() {
    const taken = this.running.map(addressOf);
    return ADDRESSES.filter((address) => !taken.includes(address));
  }

  at(address: string | undefined) {
    return this.running.find((box) => addressOf(box) === address);
  }

  /** Gives it the lowest free address, and its ports. */
  plug(box: Box) {
    if (!box.attachments) return;
    const [address] = this.free;
    box.attachments = box.attachments.map((one) => ({ ...one, addresses: [address] }));
    box.bindings = box.publishes ?? [];
    box.pid = ++this.#lastPid;
  }

  /** As the helper does, it ends the rules that were to last only while this container runs. */
  unplug(box: Box) {
    box.attachments &&= box.attachments.map((one) => ({ ...one, addresses: [] }));
    box.bindings = [];
    box.pid = 0;
    for (const [name, { whileRunning = [] }] of this.rules) {
      if (whileRunning.some(({ id }) => id === box.id)) this.rules.delete(name);
    }
  }

  listens(box: Box | undefined) {
    if (box?.state !== "running" || !/httpd|listen/.test(box.script)) return false;
    return wallMs(this.dockerd.machine) - box.startedAtMs >= (box.readyAfterMs ?? 0);
  }

  portsOf(box: Box | undefined) {
    if (!this.listens(box)) return [];
    const side = Number(box.environment.SIDE_PORT);
    return side && wallMs(this.dockerd.machine) - box.startedAtMs >= SIDE_PORT_MS ? [80, side] : [80];
  }

  /** The `VERSION` that a new connection to a published port gets, or `refused` or `held`. */
  fromOutside(hostPort: number) {
    const all = [...this.rules.values()];
    const isIt = (binding: Pick<Binding, "hostPort">) => binding.hostPort === hostPort;
    if (all.some(({ held, closed }) => held?.ports.some(isIt) || closed?.includes(hostPort))) return "held";
    if (all.some(({ sealed }) => sealed?.ports.some(isIt))) return "held";
    const moved = all.flatMap(({ ports = [] }) => ports).find(({ from }) => isIt(from))?.to.hostPort ?? hostPort;
    return this.#answer(this.running.find(({ bindings }) => bindings.some((binding) => binding.hostPort === moved)));
  }

  /** The same for a container that calls an address. */
  fromContainer(client: Box, address: string) {
    const own = [...this.rules.values()].filter(({ clients }) => clients.some(({ id }) => id === client.id));
    if (own.some(({ barred }) => barred?.includes(address))) return "refused";
    const to = own.flatMap(({ detours = [] }) => detours).find(({ from }) => from === address)?.to ?? address;
    return own.some(({ held }) => held?.addresses.includes(to)) ? "held" : this.#answer(this.at(to));
  }

  lookUp(name: string) {
    return this.running.filter(({ attachments }) => attachments[0].aliases.includes(name)).map(addressOf);
  }

  /** In words, a rule that leads to no container, or to one that it was not made for. */
  strayRule() {
    for (const [name, { detours = [], ports = [], whileRunning = [] }] of this.rules) {
      const meant = this.running.filter((box) => whileRunning.some(({ id }) => id === box.id));
      const leads =
        detours.every(({ to }) => to === null || meant.includes(this.at(to))) &&
        ports.every(({ to }) =>
          meant.some(({ bindings }) => bindings.some(({ hostPort }) => hostPort === to.hostPort)),
        );
      if (!leads) return `The rules ${name} outlive the container to which they lead`;
    }
  }

  /** What swaps have left: rules, spares and placeholders. */
  leftOver() {
    const isOwn = ({ labels }: Box) => labels["dev.tugd.spare"] ?? labels["dev.tugd.placeholder"];
    return [...this.rules.keys(), ...this.dockerd.of(undefined).flatMap((box) => (isOwn(box) ? box.name : []))];
  }

  #answer(box: Box | undefined) {
    return this.listens(box) ? box.environment.VERSION : "refused";
  }
}

export function trafficOf(dockerd: Dockerd, helper: string, ask: <T>(effect: () => T) => Promise<T>): Traffic {
  const { wires, machine } = dockerd;
  const viaHelper = <T>(effect: () => T) => ask(() => wires.helpers.add(helper) && effect());
  const boxOf = ({ id }: { id: string }) => dockerd.boxes.get(id);
  return {
    prepare: () => viaHelper(() => {}).catch(() => {}),
    host: () =>
      viaHelper(() => ({
        obstacle: wires.obstacle,
        freeMemoryBytes: wires.freeMemoryBytes,
        usedPorts: wires.running.flatMap(({ bindings }) => bindings.map(({ hostPort }) => hostPort)),
      })),
    listening: (one) => ask(() => ({ ports: wires.portsOf(boxOf(one)), bound: false, neighbours: [] })),
    webPorts: (one, ports) => viaHelper(() => ports.filter(() => boxOf(one)?.script.includes("httpd"))),
    frontPageBytes: () => viaHelper(() => 0),
    connections: (one) =>
      viaHelper((): Connection[] => (wires.busyUntilMs.get(boxOf(one)) > machine.world.nowMs ? [UNANSWERED] : [])),
    dropped: (one) => viaHelper(() => wires.dropped.get(boxOf(one)) ?? 0),
    callers: () => viaHelper(() => []),
    setRules: (name, rules) =>
      viaHelper(() => {
        const { detours = [], held, forMs, whileRunning = [] } = rules;
        machine.world.trace(
          machine.name,
          `rules: ${rules.sealed ? "seal" : held ? "hold" : detours.length > 0 ? "divert" : "none"} ${name}`,
        );
        wires.rules.set(name, rules);
        if (whileRunning.some((one) => !one.pid || boxOf(one)?.pid !== one.pid)) wires.rules.delete(name);
        if (forMs)
          machine.world.scheduler.after(forMs, () => wires.rules.get(name) === rules && wires.rules.delete(name));
      }),
    stands: (name) => viaHelper(() => wires.rules.has(name)),
    clearRules: (name) => viaHelper(() => void wires.rules.delete(name)),
    leave: async () => {},
    close: () => ask(() => void wires.helpers.delete(helper)),
  };
}
