// Waits for a container's connections to end or fall idle.
import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import type { Connection } from "../../../platform/engine/traffic/traffic.ts";
import { hasAnswersOf, isPassedOn, watchRetries, watchUse } from "./idle.ts";
import { addressesOf, neighboursOn, networksOf } from "./places.ts";
import { isRoutedByLabels } from "./routing.ts";
import { poll } from "./waits.ts";
import type { Ending } from "./work.ts";

/** With `keepsSilent` it also waits for a connection that may be a WebSocket, however long that has said nothing. */
export async function drain(
  work: Ending,
  containers: readonly ContainerDetails[],
  { limitMs, keepsSilent }: { limitMs: number; keepsSilent: boolean },
): Promise<void> {
  const sort = watchUse({ keepsSilent });
  const mayRetry = watchRetries();
  const { node, name, log } = work.stack;
  const names = containers.map((container) => container.name).join(", ");
  const isSocket = new Map<string, boolean>();
  const keyOf = ({ id, receivedBytes, sentBytes }: Connection): string => `${id} ${receivedBytes} ${sentBytes}`;
  let open = 0;
  await poll(work, limitMs, async () => {
    const connections = await Promise.all(containers.map((container) => work.traffic.connections(container)));
    const { inUse, doubtful } = sort(connections.flat());
    for (const [at, container] of inUse.length > 0 ? [] : containers.entries()) {
      const fresh = doubtful.filter((one) => !isSocket.has(keyOf(one)) && connections[at]?.includes(one));
      const sockets = fresh.length > 0 ? await socketsAmong(work, container, fresh) : [];
      for (const one of fresh) isSocket.set(keyOf(one), sockets.includes(one));
    }
    open = inUse.length + doubtful.filter((one) => isSocket.get(keyOf(one)) ?? true).length;
    if (open > 0) node.progress?.(name, `waiting: ${open} open to ${names}`);
    let dropped = 0;
    for (const container of containers) dropped += await work.traffic.dropped(container);
    return !mayRetry(dropped, node.clock.elapsed()) && open === 0;
  });
  if (open > 0) log.info(`Connections to ${names} still in use after ${limitMs / 1000} s (\`drain_s\`): ${open}.`);
}

/** Leaves out those that prove to be kept-alive HTTP: by the proxy that they come from, or by what the service answers. */
async function socketsAmong(
  { stack, traffic }: Ending,
  container: ContainerDetails,
  doubtful: readonly Connection[],
): Promise<readonly Connection[]> {
  const { clock } = stack.node;
  const beganMs = clock.elapsed();
  let left = doubtful;
  for (const neighbour of await neighboursOn(stack, networksOf([container]))) {
    const isIts = ({ peer }: Connection): boolean => addressesOf([neighbour]).includes(peer);
    if (!left.some(isIts) || !(neighbour.bindings?.length || isRoutedByLabels(neighbour))) continue;
    const incoming = await traffic.connections(neighbour);
    left = left.filter((one) => !isIts(one) || isPassedOn(one, incoming, clock.elapsed() - beganMs));
  }
  for (const port of new Set(left.map((one) => one.port))) {
    const bytes = await traffic.frontPageBytes(container, port);
    left = left.filter((one) => one.port !== port || !hasAnswersOf(one, bytes));
  }
  return left;
}
