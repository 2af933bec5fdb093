// One service's swap: spare, divert, drain, replace, and back.
import type { Container, ContainerDetails } from "../../../platform/engine/engine.ts";
import { type Attachment, type Rules, RulesRefused } from "../../../platform/engine/traffic/traffic.ts";
import type { LockedStack } from "../stack.ts";
import type { Place, Swap } from "../state/swaps.ts";
import { stopContainer } from "../steps/remove-containers.ts";
import type { Choice } from "./choose.ts";
import { drain } from "./drain.ts";
import { awaitForgotten, type Handed, handOver } from "./hand-over.ts";
import { type Cover, keepPlaces, nextAddresses } from "./keep-places.ts";
import { readyPlaceholder } from "./placeholder.ts";
import {
  addressesOf,
  counterpart,
  inspectRunning,
  membersOn,
  neighboursOn,
  networksOf,
  placeOf,
  publishedBy,
  readNetworks,
  removePlaceholders,
  standInsOf,
} from "./places.ts";
import { contestedParts, isRoutedByVariables } from "./routing.ts";
import { freePorts, PORTS_LABEL, requireSpares, runningSpares, startSpares } from "./spare.ts";
import { awaitRouted, awaitServing } from "./waits.ts";
import { continues, parallelismOf, publishingOf, targetOf } from "./ways.ts";
import {
  both,
  type Change,
  type Ending,
  membersNow,
  recordSwap,
  replaceBatch,
  rulesName,
  swapOf,
  type Work,
} from "./work.ts";

const isServing = ({ state, health }: ContainerDetails): boolean => state === "running" && health !== "unhealthy";
const hostPortsOf = (containers: readonly ContainerDetails[]): number[] => [
  ...new Set(containers.flatMap(publishedBy).map(({ hostPort }) => hostPort)),
];

/** The replicas in the order of their turns. What is broken anyway, or no longer wanted, goes with the first. */
export function planBatches<T extends ContainerDetails>(
  stale: readonly T[],
  { surplus, size }: { surplus: number; size: number },
): T[][] {
  const serving = stale.filter(isServing);
  const staying = serving.slice(0, Math.max(0, serving.length - surplus));
  const batches: T[][] = [];
  for (let at = 0; at < staying.length; at += size) batches.push(staying.slice(at, at + size));
  const [first = [], ...rest] = batches;
  return stale.length === 0 ? [] : [[...first, ...stale.filter((member) => !staying.includes(member))], ...rest];
}

function batchSize({ model, release }: Work, service: string, members: readonly ContainerDetails[]): number {
  // Only Compose's own replacement hands a replica's volumes on.
  if (release.services[service]?.anonymous.length) return Number.POSITIVE_INFINITY;
  // Traefik drops a route for as long as replicas disagree about it.
  if (members.some(({ labels }) => contestedParts(labels, model.services[service]).length > 0))
    return Number.POSITIVE_INFINITY;
  return parallelismOf(model.services[service] ?? {});
}

/** Starts the spares, which nothing leads to yet. Gives the reason if there is no room for them. */
export async function beginSwap(work: Work, { service, ids }: Change, choice: Choice): Promise<string | undefined> {
  const { stack, traffic, model, release } = work;
  const running = await inspectRunning(stack, ids);
  const olds = running.slice(0, batchSize(work, service, running));
  if (olds.length === 0) return "it no longer runs";
  const publishes = publishingOf(model.services[service] ?? {});
  const moved = choice.ports.map((port) => {
    const binding = olds[0]?.bindings?.find((one) => one.port === port);
    return (binding && targetOf(binding, publishes)) ?? port;
  });
  const ports = [...new Set(moved)];
  const { networks, barred } = await recordSwap(stack, service, {
    step: "spare",
    release: release.id,
    networks: networksOf(olds),
    publishes,
    ports,
    side_ports: [...choice.sidePorts],
    drain_ms: work.drainMs,
    barred: isRoutedByVariables(model.services[service] ?? {}),
  });
  const used = (await traffic.host()).usedPorts;
  const closed = freePorts(used, olds.length * publishes.length, stack.node.random);
  const name = rulesName(stack.name, service);
  // A proxy that is refused there tries the old container.
  const found = barred ? await readNetworks(stack, networks) : [];
  const clients = await membersOn(stack, found);
  const foreseen = addressesOf([{ attachments: nextAddresses(found, olds.length) }]);
  const afresh = closed[0] ? { ports: [...hostPortsOf(running), ...closed], key: closed[0] } : undefined;
  if (afresh || barred) await traffic.setRules(name, { clients, closed, afresh, barred: foreseen });
  stack.log.info(`Starting a spare of ${service}.`);
  const hostPorts = olds.map((_, at) => closed.slice(at * publishes.length, (at + 1) * publishes.length));
  const anonymous = release.services[service]?.anonymous ?? [];
  const noRoom = await startSpares(work, { service, olds, hostPorts, anonymous });
  const taken = barred ? addressesOf(await runningSpares(stack, service)) : [];
  if (taken.some((one) => !foreseen.includes(one))) await traffic.setRules(name, { clients, closed, barred: taken });
  return noRoom;
}

/** Uses the time in which the spares start. Where some replicas stay meanwhile, they keep the service's name. */
export async function readyForSwap(work: Work, service: string): Promise<void> {
  const members = await membersNow(work.stack, service);
  if (members.length <= batchSize(work, service, members))
    await readyPlaceholder(work.stack, members, work.model.services[service]);
}

/** Sends what comes to each place, and to `others` on their networks, to a spare. */
export function diversion(
  { places, publishes }: Pick<Swap, "places" | "publishes">,
  others: readonly Attachment[],
  spares: readonly ContainerDetails[],
): Required<Pick<Rules, "detours" | "ports" | "closed" | "whileRunning">> {
  const routes = [...places, { attachments: others, bindings: [] }].map((place, at) => ({
    ...place,
    spare: spares[at % spares.length] ?? {},
  }));
  const detours = routes.flatMap(({ attachments, spare }) =>
    attachments.flatMap(({ network, addresses }) =>
      addresses.flatMap((from) => {
        const to = counterpart(spare, network, from);
        return to && !addressesOf(spares).includes(from) ? { from, to } : [];
      }),
    ),
  );
  const ports = places.flatMap(({ bindings }, at) =>
    bindings.flatMap((from) => {
      const spare = spares[at % spares.length];
      const own = spare?.labels[PORTS_LABEL]?.split(",") ?? [];
      const fitting = publishes.flatMap((entry, index) => (continues(entry, from) ? Number(own[index]) : []));
      const to = publishedBy(spare ?? {}).find(
        (one) => one.hostAddress === from.hostAddress && fitting.includes(one.hostPort),
      );
      return to ? { from, to } : [];
    }),
  );
  return { detours, ports, closed: hostPortsOf(spares), whileRunning: spares };
}

/** Has the spares serve while each batch of `members` is replaced. Gives the ids of those who go on calling a lost address. */
export async function swapReplicas(
  work: Work,
  change: Change,
  members: readonly ContainerDetails[],
): Promise<string[]> {
  const { stack, release } = work;
  const { service, ids } = change;
  const swap = swapOf(stack, service);
  const open = swap?.step === "replace" ? swap.places : undefined;
  const isOpen = (member: ContainerDetails): boolean =>
    open !== undefined && (open.some(({ name }) => name === member.name) || !isServing(member));
  const stale = members.filter(({ id }) => ids.includes(id));
  let last = open && (await swapBatch(work, change, stale.filter(isOpen), open));
  const surplus = Math.max(0, members.length - (release.services[service]?.replicas ?? 0));
  const rest = await Promise.all(stale.filter((one) => !isOpen(one)).map(({ id }) => stack.node.engine.inspect(id)));
  const waiting = rest.flatMap((member) => member ?? []);
  const remembering: string[] = [];
  const limitMs = work.drainMs;
  for (const batch of planBatches(waiting, { surplus: open ? 0 : surplus, size: batchSize(work, service, waiting) })) {
    if (last) remembering.push(...(await awaitForgotten(work, last.handed, { limitMs })));
    last = await swapBatch(work, change, batch, batch.map(placeOf), last ? undefined : members);
  }
  if (!last) return remembering;
  // The spares have had their last connection, and go while proxies catch up.
  const { handed, spares } = last;
  await recordSwap(stack, service, { step: "end" }).catch(() => undefined);
  const meanwhile = drain(work, spares, { limitMs, keepsSilent: false }).then(async () => {
    for (const { id } of spares) await stopContainer(stack, id, service);
  });
  return [...remembering, ...(await awaitForgotten(work, handed, { limitMs, meanwhile }))];
}

async function swapBatch(
  work: Work,
  change: Change,
  batch: readonly ContainerDetails[],
  places: Place[],
  known?: readonly ContainerDetails[],
): Promise<{ handed: Handed; spares: ContainerDetails[] }> {
  const { stack, traffic, drainMs, model } = work;
  const { service } = change;
  const wasOpen = swapOf(stack, service)?.places === places;
  const swap = await recordSwap(stack, service, { step: wasOpen ? "replace" : "drain", places });
  const [members, spares] = await Promise.all([known ?? membersNow(stack, service), runningSpares(stack, service)]);
  const stayers = members.filter((member) => isServing(member) && !places.some(({ name }) => name === member.name));
  let diverted: readonly string[] = [];
  const divert = async ({ neighbours, others, datagrams }: Cover): Promise<void> => {
    const { detours, ...rules } = diversion(swap, others, spares);
    const ours = ({ project, service: own, id }: ContainerDetails): boolean =>
      project === stack.name && own === service && !stayers.some((stayer) => stayer.id === id);
    const clients = neighbours.filter((neighbour) => !ours(neighbour));
    // Another container may have got an address that was free for a moment.
    const safe = detours.filter(({ from }) => !addressesOf(clients).includes(from));
    diverted = safe.map(({ from }) => from);
    await traffic.setRules(rulesName(stack.name, service), { ...rules, detours: safe, datagrams, clients });
  };

  stack.log.info(`Sending new connections for ${places.map(({ name }) => name).join(", ")} to the spare.`);
  const ids = batch.map(({ id }) => id);
  const placeholder = await keepPlaces(stack, service, places, {
    members,
    named: stayers.length === 0,
    successor: model.services[service],
    cover: divert,
    meanwhile: async () => drain(work, await inspectRunning(stack, ids), { limitMs: drainMs, keepsSilent: true }),
  });
  if (!wasOpen) {
    await requireSpares(stack, service, spares);
    await recordSwap(stack, service, { step: "replace" });
  }
  await replaceBatch(
    work,
    change,
    batch,
    places.map(({ name }) => name),
  );

  const fresh = (await membersNow(stack, service)).filter(({ id }) => !stayers.some((stayer) => stayer.id === id));
  const strayed = addressesOf(fresh).some((address) => !diverted.includes(address));
  const others = [...placeholder, ...fresh.flatMap(({ attachments = [] }) => attachments)];
  if (strayed) await divert({ neighbours: await neighboursOn(stack, swap.networks), others });
  const serving = { service, ports: swap.ports };
  const { placeholders } = await both(standInsOf(stack, service), awaitServing(work, serving));
  if (await awaitRouted(work, fresh)) await awaitServing(work, serving);
  // One that had a false start has another process now.
  const successors = await inspectRunning(
    stack,
    fresh.map(({ id }) => id),
  );
  const handed = await handOver(work, {
    service,
    networks: swap.networks,
    had: places.flatMap(({ attachments }) => attachments),
    placeholder,
    placeholders,
    successors,
    rules: leaving(swap, spares, successors),
  });
  return { handed, spares };
}

/** The rules while the spares drain and stop, and `members` serve. */
function leaving(
  { barred }: Swap,
  spares: readonly ContainerDetails[],
  members: readonly ContainerDetails[],
): Pick<Rules, "closed" | "barred" | "kept"> {
  const kept = members.flatMap(({ bindings = [] }) => bindings);
  return { closed: hostPortsOf(spares), barred: barred ? addressesOf(spares) : [], kept };
}

async function removeSpares(
  stack: LockedStack,
  service: string,
  spares: readonly Container[],
  { haveServed }: { haveServed: boolean },
): Promise<void> {
  for (const { id, state, mounts } of spares) {
    // One that has served nobody and writes nothing has nothing to finish, and may hang.
    const mayFinish = haveServed || mounts.some(({ writable }) => writable);
    if (mayFinish && state !== "exited") await stopContainer(stack, id, service);
    await stack.node.engine.removeContainer(id);
  }
}

/** Leaves nothing of a service's swap or hold, from whichever step. Its spares first finish what they are serving. */
export async function endSwap(work: Ending, service: string): Promise<void> {
  const { stack, traffic } = work;
  const swap = swapOf(stack, service);
  if (!swap) return;
  const name = rulesName(stack.name, service);
  const [{ spares: all, placeholders }, clients] = await Promise.all([
    standInsOf(stack, service),
    neighboursOn(stack, swap.networks),
  ]);
  const spares = await inspectRunning(
    stack,
    all.map(({ id }) => id),
  );
  // A host that takes no rules has none to remove.
  const tolerate = (error: unknown): void => {
    if (!(error instanceof RulesRefused)) throw error;
    stack.log.debug(`The rules for ${service} were not changed: ${error.message}`);
  };
  // On a full disk, too, the service must get its clients back.
  if (swap.step === "replace") await recordSwap(stack, service, { step: "end" }).catch(() => undefined);
  await removePlaceholders(stack, service, placeholders);
  if (spares.length > 0 && swap.step !== "spare") {
    const members = clients.filter((one) => one.project === stack.name && one.service === service);
    await traffic.setRules(name, { clients, ...leaving(swap, spares, members), whileRunning: spares }).catch(tolerate);
    // Whoever has only just connected has no long silence to keep, and one short answer looks like an upgrade.
    await drain(work, spares, { limitMs: swap.drain_ms, keepsSilent: false });
  }
  const removing = removeSpares(stack, service, all, { haveServed: swap.step !== "spare" });
  // The rules keep a spare's own ports closed, for as long as it has any.
  if (all.some(({ state }) => state !== "exited")) await removing;
  await both(removing, swap.networks.length > 0 ? traffic.clearRules(name, clients).catch(tolerate) : removing);
  const { [service]: ended, ...swaps } = stack.journal.swaps;
  await stack.record({ swaps });
}
