// What a swap waits for: a container to listen, to serve, and to be routed to.
import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import { containerLogs } from "../health/container-logs.ts";
import { deadlineMs, TIMEOUT_HINT } from "../health/deadlines.ts";
import { type Finding, isGood, membersOf } from "../health/findings.ts";
import { awaitChecks } from "../health/outside-checks.ts";
import { runOf } from "../health/runs.ts";
import { awaitHealth, inspectStack, type Others } from "../health/watch.ts";
import { mapValues } from "../prepare/render/compose-model.ts";
import { ContainerFailure } from "../result.ts";
import { unhealthy } from "../steps/compose-up.ts";
import { inspectRunning } from "./places.ts";
import { isRoutedByTraefik } from "./routing.ts";
import { publishingOf } from "./ways.ts";
import { type Ending, swapOf, type Work } from "./work.ts";

/**
 * A pause is a share of the time waited so far, so that it never adds much to it. It also outlasts the look before it:
 * listing a busy server's sockets takes the processor from that server.
 */
const POLL = { shortestMs: 30, share: 0.1, timesLook: 2, longestMs: 500 };
/** A new version may have given up a port that nothing publishes. It is waited for so long. */
const MISSING_PORT_MS = 10_000;

/** Asks until the answer is true or the time is up, less often as it goes on. */
export async function poll(
  { stack, signal }: Ending,
  limitMs: number,
  done: (ms: number) => Promise<boolean>,
): Promise<boolean> {
  const { clock } = stack.node;
  const began = clock.elapsed();
  for (;;) {
    const askedMs = clock.elapsed() - began;
    if (await done(askedMs)) return true;
    const waitedMs = clock.elapsed() - began;
    const leftMs = limitMs - waitedMs;
    if (leftMs <= 0) return false;
    const napMs = Math.max(POLL.shortestMs, waitedMs * POLL.share, (waitedMs - askedMs) * POLL.timesLook);
    await clock.sleep(Math.min(Math.round(napMs), POLL.longestMs, leftMs), signal);
  }
}

/** `ended`: one of them has stopped or started anew. */
export async function awaitListening(
  work: Work,
  containers: readonly ContainerDetails[],
  { of, ports, limitMs }: { of: string; ports: readonly number[]; limitMs: number },
): Promise<"listens" | "ended" | "late"> {
  const published = publishingOf(work.model.services[of] ?? {}).flatMap(({ target, udp }) => (udp ? [] : target));
  const sidePorts = swapOf(work.stack, of)?.side_ports ?? [];
  const ids = containers.map(({ id }) => id);
  let ended = false;
  const done = await poll(work, limitMs, async (waitedMs) => {
    const runs = (await inspectRunning(work.stack, ids)).map(runOf);
    ended = containers.some((container) => !runs.includes(runOf(container)));
    if (ended || ports.length === 0) return true;
    const needed = [
      ...(waitedMs < MISSING_PORT_MS ? ports : ports.filter((port) => published.includes(port))),
      // Their lack must not use up the time, and so fail the release.
      ...(waitedMs < Math.min(MISSING_PORT_MS, limitMs / 2) ? sidePorts : []),
    ];
    const heard = await Promise.all(containers.map((container) => work.traffic.listening(container)));
    return heard.every((own) => own.ports.length > 0 && needed.every((port) => own.ports.includes(port)));
  });
  return ended ? "ended" : done ? "listens" : "late";
}

export interface Serving {
  readonly service: string;
  readonly ports: readonly number[];
  /** So many spares are waited for, and not the service's own containers. */
  readonly spares?: Others & { readonly count: number };
  /** They must pass the release's `verify` checks too. */
  readonly verifies?: boolean;
}

/** Waits until the containers are healthy. With no health check, they must accept connections and have settled. */
export async function awaitServing(work: Work, serving: Serving): Promise<void> {
  const { stack, release, signal, restartsBefore } = work;
  const { clock } = stack.node;
  const { service, ports, spares, verifies } = serving;
  const services = mapValues(release.services, (record) => ({
    ...record,
    role: "server" as const,
    replicas: spares?.count ?? record.replicas,
  }));
  const expected = { release: { ...release, services }, finished: [], restartsBefore };
  const wait = (): Promise<Finding[]> => awaitHealth(stack, expected, signal, { only: [service], others: spares });
  const untilMs = clock.elapsed() + deadlineMs(release, { service });
  for (;;) {
    const all = await (spares?.inspect() ?? inspectStack(stack));
    const unchecked = membersOf(all, service).filter(({ check }) => !check);
    const limitMs = untilMs - clock.elapsed();
    const heard =
      unchecked.length > 0 ? await awaitListening(work, unchecked, { of: service, ports, limitMs }) : undefined;
    const verifying = { signal, sinceMs: 0, awaitHealth: wait };
    const findings = await (verifies && heard !== "late" ? awaitChecks(stack, release, verifying) : wait());
    if (!findings.every(isGood)) throw await unhealthy(stack, findings);
    if (heard === undefined || heard === "listens") return;
    if (clock.elapsed() < untilMs) continue;
    const names = unchecked.map(({ name }) => name).join(", ");
    const fact = `Not healthy in time: ${names} accepts no connections on port ${ports.join(", ")}. ${TIMEOUT_HINT}`;
    throw new ContainerFailure("UNHEALTHY", fact, { logs: await containerLogs(stack, unchecked) });
  }
}

/**
 * Waits for the engine's first word on the health of those that Traefik routes to. Where a check has a long interval,
 * that comes minutes after tugd's own. Tells whether there were any.
 */
export async function awaitRouted(work: Work, containers: readonly ContainerDetails[]): Promise<boolean> {
  const { stack, release } = work;
  const routed = containers.filter((container) => container.check && isRoutedByTraefik(container));
  const ids = routed.map(({ id }) => id);
  const limitMs = Math.max(0, ...routed.map((one) => deadlineMs(release, one) + (one.check?.intervalMs ?? 0)));
  let hasWaited = false;
  await poll(work, limitMs, async () => {
    const [starting] = (await inspectRunning(stack, ids)).filter(({ health }) => health === "starting");
    if (!starting) return true;
    hasWaited = true;
    stack.node.progress?.(stack.name, `waiting: Traefik routes to ${starting.name} after the engine's health check`);
    return false;
  });
  return hasWaited;
}
