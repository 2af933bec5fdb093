// The engine's networks: who is on one, which addresses come next, and containers that only hold some.

import { isIP } from "node:net";
import { PROJECT_LABEL } from "../engine.ts";
import { createHelper, removeOwn } from "../helper.ts";
import { text } from "../replies.ts";
import type { EngineSocket } from "../socket.ts";
import { bare, freeIn, type RawPool } from "./addresses.ts";
import type { Network, Placeholder } from "./traffic.ts";

const START_TIMEOUT_MS = 60_000;
const NO_NETWORK = "none";

export interface RawNetwork {
  Name: string;
  Driver: string;
  Labels?: Record<string, string> | null;
  IPAM?: { Config?: RawPool[] | null } | null;
  Containers?: Record<string, { IPv4Address?: string; IPv6Address?: string }> | null;
}

export function inspectNetwork(socket: EngineSocket, name: string): Promise<Network | undefined> {
  return socket.json(`/networks/${encodeURIComponent(name)}`, { absent: [404] }, toNetwork);
}

export function toNetwork({ Name, Driver, Labels, IPAM, Containers }: RawNetwork): Network {
  const members = Object.entries(Containers ?? {}).map(([id, { IPv4Address, IPv6Address }]) => ({
    id,
    addresses: [bare(IPv4Address), bare(IPv6Address)].filter(isIP),
  }));
  const taken = members.flatMap(({ addresses }) => addresses);
  const pools = (IPAM?.Config ?? []).filter(({ Subnet }) => isIP(bare(Subnet)));
  const free = [4, 6]
    .map((family) => pools.filter(({ Subnet }) => isIP(bare(Subnet)) === family).flatMap((one) => freeIn(one, taken)))
    .filter((addresses) => addresses.length > 0);
  const subnets = pools.map(({ Subnet }) => Subnet);
  const project = Labels?.[PROJECT_LABEL];
  return { name: text(Name), driver: text(Driver), ...(project && { project: text(project) }), subnets, members, free };
}

export async function startPlaceholder(socket: EngineSocket, placeholder: Placeholder): Promise<string> {
  const { name, labels, networks, exposed = [] } = placeholder;
  const [first = { network: NO_NETWORK, aliases: [] }, ...others] = networks;
  const id = await createHelper(socket, name, {
    Entrypoint: ["sleep", "infinity"],
    Labels: labels,
    ExposedPorts: Object.fromEntries(exposed.map((port) => [port, {}])),
    StopSignal: "SIGKILL",
    HostConfig: { NetworkMode: first.network },
    NetworkingConfig: { EndpointsConfig: { [first.network]: { Aliases: first.aliases } } },
  });
  try {
    // Before Engine 25, a container is created on one network only.
    await connectPlaceholder(socket, id, others);
    await socket.bytes(`/containers/${id}/start`, { method: "POST", timeoutMs: START_TIMEOUT_MS });
    // Until it has left that, the engine lets it join no other.
    if (networks.length === 0) await disconnectPlaceholder(socket, id, [NO_NETWORK]);
    return id;
  } catch (error) {
    await removeOwn(socket, id);
    throw error;
  }
}

export async function connectPlaceholder(
  socket: EngineSocket,
  id: string,
  networks: Placeholder["networks"],
): Promise<void> {
  for (const { network, aliases } of networks) {
    const json = { Container: id, EndpointConfig: { Aliases: aliases } };
    const request = { method: "POST", json, timeoutMs: START_TIMEOUT_MS } as const;
    await socket.bytes(`/networks/${encodeURIComponent(network)}/connect`, request);
  }
}

export async function disconnectPlaceholder(
  socket: EngineSocket,
  id: string,
  networks: readonly string[],
): Promise<void> {
  for (const network of networks)
    await socket.bytes(`/networks/${encodeURIComponent(network)}/disconnect`, {
      method: "POST",
      json: { Container: id },
    });
}
