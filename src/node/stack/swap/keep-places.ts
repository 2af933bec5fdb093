// Keeps a service's place while its container is away: its addresses, its names, and the labels by which a proxy knows it.
import { isIPv6 } from "node:net";
import { type ContainerDetails, PROJECT_LABEL } from "../../../platform/engine/engine.ts";
import { numberOf } from "../../../platform/engine/traffic/addresses.ts";
import type { Attachment, Network, Rules } from "../../../platform/engine/traffic/traffic.ts";
import type { ComposeService } from "../prepare/render/compose-model.ts";
import type { Stack } from "../stack.ts";
import type { Place } from "../state/swaps.ts";
import { isKnown, placeholderFor, putInPlace, startPlaceholder } from "./placeholder.ts";
import {
  type Attached,
  addressesOf,
  counterpart,
  inspectRunning,
  networksOf,
  PLACEHOLDER_LABEL,
  readNetworks,
  sideProject,
} from "./places.ts";
import { UNROUTED } from "./routing.ts";
import { both } from "./work.ts";

/** Each is a container. Beyond so many it is quicker to restart whoever remembers the address. */
const MAX_GAPS = 12;

/** What the rules must know of a service's networks. */
export interface Cover extends Pick<Rules, "datagrams"> {
  readonly neighbours: readonly ContainerDetails[];
  /** Addresses that lead to the service besides its own. */
  readonly others: readonly Attachment[];
}

interface Keeping {
  /** The service's containers. */
  readonly members: readonly ContainerDetails[];
  /** No other container has the service's name meanwhile. */
  readonly named: boolean;
  readonly successor: ComposeService | undefined;
  /** Sets the rules. */
  cover(cover: Cover): Promise<void>;
  /** Begins once the rules are set, and runs while the placeholder starts. */
  meanwhile?(): Promise<void>;
}

/** Sees to it that the successors get the same addresses, and that names resolve meanwhile. Gives the placeholder's addresses. */
export async function keepPlaces(
  stack: Stack,
  service: string,
  places: readonly Place[],
  { members: [member], named, successor, cover, meanwhile = async () => undefined }: Keeping,
): Promise<readonly Attachment[]> {
  const found = await readNetworks(stack, networksOf(places));
  const running = await inspectRunning(
    stack,
    found.flatMap(({ members }) => members.map(({ id }) => id)),
  );
  const neighbours = running.filter(({ labels }) => labels[PLACEHOLDER_LABEL] === undefined);
  const earlier = running.find(
    ({ project, labels }) => project === stack.name && labels[PLACEHOLDER_LABEL] === service,
  );
  const isSought = isKnown({ project: stack.name, service, labels: member?.labels ?? {} }, neighbours);
  // Where the old container has gone already, a placeholder might take its address.
  const isThere = addressesOf(places).every((address) => addressesOf(neighbours).includes(address));
  const isNeeded = isSought && named && isThere && member !== undefined;
  const spared = Number(isNeeded && !earlier);
  const hasFilled = isSought && (await fillGaps(stack, service, { networks: found, places, spared }));
  const coverWith = (others: readonly Attachment[]): Promise<void> =>
    cover({ neighbours, others, datagrams: isThere ? leadingHome(others, places) : [] });
  const taken = earlier?.attachments ?? [];
  if (!isNeeded) {
    await coverWith(taken);
    await meanwhile();
    return taken;
  }
  // It is found from its first moment, so the rules must be there before it.
  const next = nextAddresses(hasFilled ? await readNetworks(stack, networksOf(places)) : found);
  const foreseen = [...taken, ...next.filter(({ network }) => !taken.some((one) => one.network === network))];
  await coverWith(foreseen);
  const start = async (): Promise<readonly Attachment[]> => {
    const attachments = await putInPlace(stack, placeholderFor(member, places, { successor, neighbours }), earlier);
    const listed = (all: readonly Attachment[]): string =>
      addressesOf([{ attachments: all }])
        .sort()
        .join();
    if (listed(attachments) !== listed(foreseen)) await coverWith(attachments);
    return attachments;
  };
  return both(start(), meanwhile());
}

/** A sender of UDP, such as of metrics or logs, looks a name up once. If it finds the placeholder, it must get the service. */
function leadingHome(
  placeholder: readonly Attachment[],
  [home = {}]: readonly Attached[],
): NonNullable<Rules["datagrams"]> {
  return placeholder.flatMap(({ network, addresses }) =>
    addresses.flatMap((from) => {
      const to = counterpart(home, network, from);
      return to ? { from, to } : [];
    }),
  );
}

/** The free addresses that the engine would hand out before any of `wanted`. */
export function gapsBefore({ free: [free = []] }: Network, wanted: readonly string[]): number {
  const sameFamily = wanted.filter((address) => isIPv6(address) === isIPv6(free[0] ?? "")).map(numberOf);
  return sameFamily.length === 0
    ? 0
    : free.filter((address) => sameFamily.every((own) => numberOf(address) < own)).length;
}

interface Filling {
  readonly networks: readonly Network[];
  readonly places: readonly Attached[];
  readonly spared?: number;
}

/**
 * The engine gives a container the lowest free address, so this takes those below the places' own, but for `spared`.
 * A proxy that has looked a name up only once then finds the successor where the old container was. Tells whether there were any.
 */
export async function fillGaps(
  stack: Stack,
  service: string,
  { networks, places, spared = 0 }: Filling,
): Promise<boolean> {
  const gaps = networks.map((network) => {
    const own = places.flatMap(({ attachments = [] }) => attachments.filter((one) => one.network === network.name));
    const count = network.driver === "bridge" ? gapsBefore(network, addressesOf([{ attachments: own }])) - spared : 0;
    return { network: network.name, count: count <= MAX_GAPS ? count : 0 };
  });
  const labels = { ...UNROUTED, [PROJECT_LABEL]: sideProject(stack.name), [PLACEHOLDER_LABEL]: service };
  const fillers = Array.from({ length: Math.max(0, ...gaps.map(({ count }) => count)) }, (_, index) =>
    gaps.filter(({ count }) => index < count).map(({ network }) => ({ network, aliases: [] })),
  );
  // One at a time: Engine 20.10 can deadlock when several containers change one network at once.
  for (const filler of fillers) await startPlaceholder(stack, { labels, networks: filler });
  return fillers.length > 0;
}

/** Where the next containers on each network will be. */
export function nextAddresses(networks: readonly Network[], count = 1): Attachment[] {
  return networks.map(({ name, free }) => ({
    network: name,
    addresses: free.flatMap((family) => family.slice(0, count)),
    aliases: [],
  }));
}
