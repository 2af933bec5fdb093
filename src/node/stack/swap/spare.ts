// A spare is the new version of a service, started beside the old one where no client can find it.
import { Failure } from "../../../core/failure.ts";
import type { Container, ContainerDetails } from "../../../platform/engine/engine.ts";
import { containerLogs } from "../health/container-logs.ts";
import { runOf } from "../health/runs.ts";
import {
  type ComposeModel,
  type ComposeResource,
  type ComposeService,
  mapValues,
  type Named,
} from "../prepare/render/compose-model.ts";
import { ContainerFailure, SpareFailure } from "../result.ts";
import type { Stack } from "../stack.ts";
import { runCompose } from "../steps/run-compose.ts";
import { composeFiles } from "../steps/start-file.ts";
import { inspectRunning, SPARE_LABEL, sideProject } from "./places.ts";
import { UNROUTED } from "./routing.ts";
import { awaitServing, type Serving } from "./waits.ts";
import { movedPorts } from "./ways.ts";
import type { Work } from "./work.ts";

/** A spare's host ports, in the order of the entries that they stand for. */
export const PORTS_LABEL = "dev.tugd.spare-ports";
/** Above the ports that the kernel gives to outgoing connections. */
const SPARE_PORTS = { first: 61_000, count: 4500 };
const UP_ALLOWANCE_MS = 20_000;
/** Such a start fails for being a second container, and says nothing against the release. */
const NO_ROOM = /already in use|already allocated|no available|could not find an available|declared as external/i;

export interface SpareRequest {
  readonly service: string;
  /** One spare stands for each. */
  readonly olds: readonly Pick<Container, "mounts">[];
  readonly anonymous: readonly string[];
  /** For each spare, a free host port for each entry of `ports` that it serves. */
  readonly hostPorts: readonly (readonly number[])[];
}

const spareName = (service: string, index: number): string => `${service}-spare${index > 0 ? `-${index + 1}` : ""}`;

export function freePorts(used: readonly number[], count: number, random: () => number): number[] {
  const start = Math.floor(random() * SPARE_PORTS.count);
  const all = Array.from(
    { length: SPARE_PORTS.count },
    (_, at) => SPARE_PORTS.first + ((start + at) % SPARE_PORTS.count),
  );
  return all.filter((port) => !used.includes(port)).slice(0, count);
}

/** The Compose project of a service's spares: the same definition on the same networks, less all that leads to it. */
export function spareModel(model: ComposeModel, { service, olds, anonymous, hostPorts }: SpareRequest): ComposeModel {
  const { depends_on, links, scale, build, profiles, mac_address, develop, ...kept } = model.services[service] ?? {};
  const { replicas, restart_policy, ...deploy } = kept.deploy ?? {};
  const restarts = (restart_policy?.condition ?? kept.restart ?? "no") !== "no";
  const existing = (all: Named<ComposeResource> = {}, keys: readonly string[]): Named<ComposeResource> =>
    Object.fromEntries(keys.map((key) => [key, { name: all[key]?.name ?? key, external: true }]));
  const spares = olds.map(({ mounts }, index): [string, ComposeService] => {
    // It writes where the old container does, so that nothing goes with it.
    const shared = mounts.filter(({ type, target }) => type === "volume" && anonymous.includes(target));
    const volumes = [
      ...(kept.volumes ?? []).filter(({ target }) => !shared.some((mount) => mount.target === target)),
      ...shared.map(({ source, target }) => ({ type: "volume", source, target })),
    ];
    const ports = movedPorts(kept);
    const definition: ComposeService = {
      ...kept,
      container_name: `${model.name}-${spareName(service, index)}`,
      // The engine answers look-ups for a hostname too.
      ...(kept.hostname !== undefined && { hostname: `${String(kept.hostname).slice(0, 50)}-spare` }),
      labels: { ...UNROUTED, [SPARE_LABEL]: service, [PORTS_LABEL]: String(hostPorts[index]) },
      // One false start is forgiven, as in any deploy.
      restart: restarts ? "on-failure" : "no",
      deploy,
      volumes,
      ports: ports.map((entry, at) => ({ ...entry, published: String(hostPorts[index]?.[at]) })),
      ...(Array.isArray(links) && { external_links: [...toList(kept.external_links), ...links] }),
      ...(kept.networks && {
        networks: mapValues(kept.networks, (settings) => {
          const { aliases, ipv4_address, ipv6_address, link_local_ips, mac_address, ...rest } = settings ?? {};
          return rest;
        }),
      }),
    };
    return [spareName(service, index), definition];
  });
  const volumeKeys = spares.flatMap(([, { volumes = [] }]) =>
    volumes.flatMap(({ type, source }) => (type === "volume" && source ? source : [])),
  );
  return {
    ...model,
    name: sideProject(model.name),
    services: Object.fromEntries(spares),
    networks: existing(model.networks, Object.keys(kept.networks ?? {})),
    volumes: existing(model.volumes, volumeKeys),
  };
}

const toList = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

async function sparesOf({ node, name }: Stack, service: string): Promise<Container[]> {
  return (await node.engine.containers(sideProject(name))).filter(({ labels }) => labels[SPARE_LABEL] === service);
}

export async function inspectSpares(
  stack: Stack,
  service: string,
): Promise<{ all: Container[]; running: ContainerDetails[] }> {
  const all = await sparesOf(stack, service);
  const ids = all.map(({ id }) => id);
  return { all, running: await inspectRunning(stack, ids) };
}

export async function runningSpares(stack: Stack, service: string): Promise<ContainerDetails[]> {
  return (await inspectSpares(stack, service)).running;
}

/** Gives the reason if there is no room for them. */
export async function startSpares({ stack, model, release }: Work, request: SpareRequest): Promise<string | undefined> {
  const spares = spareModel({ ...model, name: stack.name }, request);
  const flags = ["--detach", "--no-build", "--pull", "never", "--no-deps"];
  const result = await runCompose(
    { ...stack, name: spares.name },
    {
      args: [...composeFiles(stack, undefined), "up", ...flags, "--", ...Object.keys(spares.services)],
      input: JSON.stringify(spares),
      timeoutMs: release.manifest.healthy_timeout_s * 1000 + UP_ALLOWANCE_MS,
      lock: stack.lock,
    },
  );
  if (result.ok) return undefined;
  // If Compose has lost the engine, so does this.
  const made = await sparesOf(stack, request.service);
  if (NO_ROOM.test(result.reason)) return `its spare could not start: ${result.reason}`;
  if (result.killed || /Docker daemon|docker API|error during connect|\bEOF\b/i.test(result.stderr))
    throw new Failure("ENGINE_UNAVAILABLE", `Compose lost the engine: ${result.reason}.`);
  const logs = await containerLogs(stack, made);
  throw new SpareFailure("START_FAILED", `Compose could not start it: ${result.reason}.`, { logs });
}

/** Waits until the spares are healthy and, if `verifies`, pass their service's checks from outside. */
export async function awaitSpares(
  work: Work,
  service: string,
  { ports, verifies }: Pick<Serving, "ports" | "verifies">,
): Promise<void> {
  const { stack, release } = work;
  const spares = await sparesOf(stack, service);
  const inspect = async (): Promise<ContainerDetails[]> => {
    const found = await Promise.all(spares.map(({ id }) => stack.node.engine.inspect(id)));
    return found.flatMap((spare) => (spare ? { ...spare, service } : []));
  };
  const project = sideProject(stack.name);
  try {
    await awaitServing(work, { service, ports, verifies, spares: { project, inspect, count: spares.length } });
  } catch (error) {
    if (!(error instanceof ContainerFailure)) throw error;
    throw new SpareFailure(error.code, `${error.message} No request reached it.`, { logs: error.logs });
  }
  // It must not come back after a reboot. Some runtimes refuse the change; the next tick then removes it.
  for (const { id } of release.services[service]?.restarts ? spares : [])
    await stack.node.engine.setRestartPolicy(id, "no").catch(() => undefined);
}

/** A release that has come through its start may still crash at its first requests. The old container then stays. */
export async function requireSpares(stack: Stack, service: string, began: readonly ContainerDetails[]): Promise<void> {
  const { all, running } = await inspectSpares(stack, service);
  const runs = running.map(runOf);
  if (all.length > 0 && began.length === all.length && began.every((spare) => runs.includes(runOf(spare)))) return;
  const startedAtMs = await stack.node.engine.startedAtMs();
  // A start in the future came before the clock was set back.
  if (startedAtMs && startedAtMs <= stack.node.clock.now() && began.some((spare) => spare.startedAtMs < startedAtMs))
    throw new Failure("ENGINE_UNAVAILABLE", "The Docker engine was restarted.");
  const logs = await containerLogs(stack, all);
  throw new SpareFailure("UNHEALTHY", `The spare of ${service} ended while it was serving.`, { logs });
}
