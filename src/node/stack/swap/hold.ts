// For a service that cannot overlap with its successor: clients see a delay, and no refusal.
import type { Choice } from "./choose.ts";
import { awaitForgotten, handOver } from "./hand-over.ts";
import { type Cover, keepPlaces } from "./keep-places.ts";
import { addressesOf, neighboursOn, networksOf, placeOf, removePlaceholders, standInsOf } from "./places.ts";
import { isRoutedByLabels } from "./routing.ts";
import { awaitListening, awaitRouted } from "./waits.ts";
import { fixedAddresses, publishingOf, targetOf } from "./ways.ts";
import { type Change, membersNow, recordSwap, replaceBatch, rulesName, type Work } from "./work.ts";

/** Replaces all of a service's containers, at the same addresses. If `choice` says so, new connections wait meanwhile. */
export async function holdAndReplace(work: Work, change: Change, choice: Choice | undefined): Promise<void> {
  const { stack, traffic, drainMs, mayHoldPorts, model } = work;
  const { service } = change;
  const { clock } = stack.node;
  const name = rulesName(stack.name, service);
  const members = await membersNow(stack, service);
  const places = members.map(placeOf);
  const networks = networksOf(places);
  const holds = choice?.way === "hold" && drainMs > 0;
  await recordSwap(stack, service, { step: "hold", networks: holds ? networks : [], places });
  const publishes = publishingOf(model.services[service] ?? {});
  const ports = members
    .flatMap(({ bindings = [] }) => bindings)
    .filter((one) => mayHoldPorts && targetOf(one, publishes));
  let untilMs: number | undefined;
  const cover = async ({ neighbours, others, datagrams }: Cover): Promise<void> => {
    if (!holds) return;
    untilMs ??= clock.elapsed() + drainMs;
    const held = { addresses: addressesOf([...places, { attachments: others }]), ports, onHost: mayHoldPorts };
    const clients = neighbours.filter(({ id }) => !members.some((one) => one.id === id));
    await traffic.setRules(name, { clients, held, datagrams, forMs: Math.max(10, untilMs - clock.elapsed()) });
  };
  if (holds) stack.log.info(`Holding new connections to ${service} until its successor listens.`);
  // A placeholder could take an address that the service has fixed for itself.
  const isMoving = fixedAddresses(model.services[service] ?? {}).some((one) => !addressesOf(places).includes(one));
  // A successor that listens on its own name must find only itself there.
  const keeping = { members, named: holds && !choice?.bound, successor: model.services[service], cover };
  if (isMoving) await cover({ neighbours: await neighboursOn(stack, networks), others: [] });
  const placeholder = isMoving ? [] : await keepPlaces(stack, service, places, keeping);
  await replaceBatch(work, change, members, []);
  const successors = (await membersNow(stack, service)).filter(({ state }) => state === "running");
  // Only a proxy that follows labels needs it any longer, and a successor may look up its own name.
  if (untilMs === undefined || !successors.some(isRoutedByLabels)) await removePlaceholders(stack, service);
  if (untilMs === undefined) return;
  const limitMs = untilMs - clock.elapsed();
  await awaitListening(work, successors, { of: service, ports: choice?.ports ?? [], limitMs });
  const had = places.flatMap(({ attachments }) => attachments);
  const { placeholders } = await standInsOf(stack, service);
  const handed = await handOver(work, { service, networks, had, placeholder, placeholders, successors }, () =>
    awaitRouted(work, successors),
  );
  await awaitForgotten(work, handed, { limitMs: drainMs });
}
