// Looks at a service's running containers, their neighbours and their host, to choose the way to replace them.
import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import type { HostState, Network, Traffic } from "../../../platform/engine/traffic/traffic.ts";
import { membersOf } from "../health/findings.ts";
import { inspectStack } from "../health/watch.ts";
import type { ComposeModel } from "../prepare/render/compose-model.ts";
import type { Stack } from "../stack.ts";
import { appliedRelease } from "../state/journal.ts";
import type { Release } from "../state/release-record.ts";
import { addressesOf, membersOn, networksOf, readNetworks } from "./places.ts";
import { isRoutedByLabels } from "./routing.ts";
import { areAlone, isPublic, verifiedPorts } from "./secluded.ts";
import { type Defined, definedWay, parallelismOf, type Way, wayOf } from "./ways.ts";

/** From here on the kernel picks ports at random, so the next container will have others. */
const RANDOM_PORTS = 32_768;
/** What the host must have left beside a spare. */
const MARGIN_BYTES = 64 * 2 ** 20;

export interface Choice extends Way {
  /** Those on which a successor must listen. */
  readonly ports: readonly number[];
  /** The others on which it listens now. A successor may have given them up. */
  readonly sidePorts: readonly number[];
  /** It listens on one address, perhaps the one that its name leads to. */
  readonly bound: boolean;
}

export interface Choosing {
  readonly stack: Stack;
  readonly traffic: Traffic;
  readonly release: Pick<Release, "services" | "manifest">;
  readonly model: ComposeModel;
  readonly singleOwner: boolean;
}

function definedOf({ release, model, singleOwner }: Choosing, service: string): Defined {
  return { service, model, singleOwner, writesData: release.services[service]?.writes_data ?? true };
}

/** Whether somebody may be connected to it, where that can be told without looking inside it. */
export async function seemsToHaveClients(choosing: Choosing, member: ContainerDetails): Promise<boolean | undefined> {
  const { stack, release, model } = choosing;
  if (definedWay(definedOf(choosing, member.service))?.way === "replace" || addressesOf([member]).length === 0)
    return false;
  if (isPublic(member, model)) return true;
  if (verifiedPorts(release, member.service).length === 0 && (await areAlone(stack, [member]))) return false;
  return member.exposes || undefined;
}

/** It starts no container, unless the service's image has no `cat`. */
export async function listens({ traffic }: Pick<Choosing, "traffic">, member: ContainerDetails): Promise<boolean> {
  return (await traffic.listening(member)).ports.length > 0;
}

/** False if nobody can be connected to it. */
export async function mayHaveClients(choosing: Choosing, member: ContainerDetails): Promise<boolean> {
  return (await seemsToHaveClients(choosing, member)) ?? listens(choosing, member);
}

/** The ways that a deploy would choose now. It changes nothing, but may start a helper for a moment. */
export async function foreseeWays(
  { stack, ...rest }: Omit<Choosing, "traffic">,
  services: readonly string[],
): Promise<Map<string, Way>> {
  const traffic = await stack.node.engine.traffic(`tugd-helper-${stack.name}.dry-run`);
  const choosing = { stack, traffic, ...rest };
  const running = (await inspectStack(stack)).filter(({ state }) => state === "running");
  const ways = new Map<string, Way>();
  const members = new Map<string, ContainerDetails[]>();
  try {
    for (const service of services) {
      const own = membersOf(running, service);
      const defined = definedWay(definedOf(choosing, service));
      if (defined?.way === "replace") continue;
      if (!own[0] || !appliedRelease(stack.journal))
        ways.set(service, { way: "replace", reason: "it serves nobody now" });
      else if (await mayHaveClients(choosing, own[0])) members.set(service, own);
      else ways.set(service, { way: "replace", reason: "it has no port that anything can reach" });
    }
    for (const [service, { way, reason }] of await chooseWays(choosing, members)) ways.set(service, { way, reason });
    return ways;
  } finally {
    await traffic.close();
  }
}

/** `members` are the running containers of each service. */
export async function chooseWays(
  choosing: Choosing,
  members: ReadonlyMap<string, readonly ContainerDetails[]>,
): Promise<Map<string, Choice>> {
  if (members.size === 0) return new Map();
  const host = await choosing.traffic.host();
  const seen = await Promise.all([...members].map(([service, running]) => observe(choosing, host, service, running)));
  let freeBytes = host.freeMemoryBytes - MARGIN_BYTES;
  return new Map(
    seen.map(({ service, ports, ...facts }) => {
      const way = wayOf(definedOf(choosing, service), { ...facts, freeBytes: Math.max(0, freeBytes) });
      if (way.way === "swap") freeBytes -= facts.neededBytes;
      const served = way.way === "swap" && facts.webPorts.length > 0 ? facts.webPorts : ports;
      const sidePorts = ports.filter((port) => !served.includes(port));
      return [service, { ...way, ports: served, sidePorts, bound: facts.bound }];
    }),
  );
}

interface Observation extends Omit<Parameters<typeof wayOf>[1], "freeBytes"> {
  readonly service: string;
  readonly ports: readonly number[];
}

async function observe(
  choosing: Choosing,
  { obstacle }: HostState,
  service: string,
  running: readonly ContainerDetails[],
): Promise<Observation> {
  const { stack, traffic, release, model } = choosing;
  const member = running.find(({ health }) => health !== "unhealthy") ?? running[0];
  if (!member) throw new Error(`${service} has no running container`);
  const mayOverlap = (definedWay(definedOf(choosing, service))?.way ?? "swap") === "swap";
  const [listening, networks] = await Promise.all([
    traffic.listening(member),
    readNetworks(stack, networksOf([member])),
  ]);
  const named = [...(member.bindings ?? []).map(({ port }) => port), ...verifiedPorts(release, service)];
  const ports = listening.ports.filter((port) => port < RANDOM_PORTS || named.includes(port));
  // Only what may be swapped is sent a request: a database would complain of it in its log.
  const asked = async (): Promise<number[]> => {
    const direct = await traffic.webPorts(
      member,
      ports.filter((port) => named.includes(port)),
    );
    if (direct.length > 0 || !(await isProxied(choosing, running, networks, listening.neighbours))) return direct;
    return traffic.webPorts(
      member,
      ports.filter((port) => !named.includes(port)),
    );
  };
  const [webPorts, usedBytes] = await Promise.all([
    mayOverlap && ports.length > 0 ? asked() : [],
    mayOverlap ? stack.node.engine.memoryBytes(member.id) : 0,
  ]);
  return {
    service,
    ports,
    obstacle,
    listens: listening.ports.length > 0,
    bound: listening.bound,
    webPorts,
    drivers: networks.map(({ driver }) => driver),
    neededBytes: usedBytes * Math.min(running.length, parallelismOf(model.services[service] ?? {})),
  };
}

async function isProxied(
  { stack, release }: Choosing,
  running: readonly ContainerDetails[],
  networks: readonly Network[],
  talkedTo: readonly string[],
): Promise<boolean> {
  if (running.some(isRoutedByLabels)) return true;
  const neighbours = await membersOn(stack, networks);
  const service = running[0]?.service ?? "";
  return neighbours.some((other) => {
    const talked = addressesOf([other]).some((address) => talkedTo.includes(address));
    return passesOn(other, { stack: stack.name, release, service }, talked);
  });
}

/**
 * Whether `other` takes requests from outside and hands them to the service. Packets show no direction,
 * so a service that depends on `other` is taken for the one that calls.
 */
export function passesOn(
  other: ContainerDetails,
  { stack, release, service }: { stack: string; release: Pick<Release, "services">; service: string },
  talked: boolean,
): boolean {
  if (!other.bindings?.length && !isRoutedByLabels(other)) return false;
  if (other.project !== stack) return talked;
  const needs = (one: string, on: string): boolean => release.services[one]?.depends_on.includes(on) ?? false;
  return other.service !== service && (needs(other.service, service) || (talked && !needs(service, other.service)));
}
