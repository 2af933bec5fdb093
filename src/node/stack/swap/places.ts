// Where containers are: their networks, addresses and neighbours, and which of them stand in for a service.
import { isIPv6 } from "node:net";
import type { Container, ContainerDetails } from "../../../platform/engine/engine.ts";
import type { Attachment, Binding, Network } from "../../../platform/engine/traffic/traffic.ts";
import type { Stack } from "../stack.ts";
import type { Place } from "../state/swaps.ts";

/** Its value is the service for which the container was made. */
export const SPARE_LABEL = "dev.tugd.spare";
export const PLACEHOLDER_LABEL = "dev.tugd.placeholder";

export interface Attached {
  readonly attachments?: readonly Attachment[] | undefined;
}

/** Spares are a Compose project of their own, so that neither Compose nor tugd takes one for part of the stack. */
export const sideProject = (stack: string): string => `tugd-spare-${stack}`;

export function addressesOf(containers: readonly Attached[]): string[] {
  return containers.flatMap(({ attachments = [] }) => attachments.flatMap(({ addresses }) => addresses));
}

export function networksOf(containers: readonly Attached[]): string[] {
  return [...new Set(containers.flatMap(({ attachments = [] }) => attachments.map(({ network }) => network)))];
}

export function publishedBy({ bindings = [], udpBindings = [] }: Partial<ContainerDetails>): Binding[] {
  return [...bindings, ...udpBindings];
}

export function placeOf(container: ContainerDetails): Place {
  return { name: container.name, attachments: container.attachments ?? [], bindings: publishedBy(container) };
}

/** The address that `container` has on the same network, and in the same family. */
export function counterpart(container: Attached, network: string, address: string): string | undefined {
  const attachment = container.attachments?.find((one) => one.network === network);
  return attachment?.addresses.find((own) => isIPv6(own) === isIPv6(address));
}

export async function readNetworks({ node }: Stack, names: readonly string[]): Promise<Network[]> {
  return (await Promise.all(names.map((name) => node.engine.network(name)))).flatMap((network) => network ?? []);
}

export async function inspectRunning({ node }: Stack, ids: readonly string[]): Promise<ContainerDetails[]> {
  const found = await Promise.all([...new Set(ids)].map((id) => node.engine.inspect(id)));
  return found.flatMap((container) => (container?.state === "running" ? container : []));
}

/** The running containers on these networks, of any project or none, but for placeholders. */
export async function membersOn(stack: Stack, networks: readonly Network[]): Promise<ContainerDetails[]> {
  const ids = networks.flatMap(({ members }) => members.map(({ id }) => id));
  return (await inspectRunning(stack, ids)).filter(({ labels }) => labels[PLACEHOLDER_LABEL] === undefined);
}

export async function neighboursOn(stack: Stack, names: readonly string[]): Promise<ContainerDetails[]> {
  return membersOn(stack, await readNetworks(stack, names));
}

/** The spares and placeholders that there are for a service. */
export async function standInsOf(
  { node: { engine }, name }: Stack,
  service: string,
): Promise<{ spares: Container[]; placeholders: Container[] }> {
  const listed = (await Promise.all([engine.containers(name), engine.containers(sideProject(name))])).flat();
  const labelled = (label: string): Container[] => listed.filter(({ labels }) => labels[label] === service);
  return { spares: labelled(SPARE_LABEL), placeholders: labelled(PLACEHOLDER_LABEL) };
}

export async function removePlaceholders(stack: Stack, service: string, known?: readonly Container[]): Promise<void> {
  for (const { id } of known ?? (await standInsOf(stack, service)).placeholders)
    await stack.node.engine.removeContainer(id);
}
