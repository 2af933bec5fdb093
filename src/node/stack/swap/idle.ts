// Which connections a drain waits for. No I/O.
// The kernel tells how much has passed each way and when, but not what. That is enough to tell most of them apart.
import type { Connection } from "../../../platform/engine/traffic/traffic.ts";

const QUIET_MS = 2000;
/** A server that speaks so long after its client is not answering a request. */
const PUSHING_MS = 10_000;
/** A request that is still unanswered after this long is waited for. */
const PROMPT_MS = 1000;
/** The least that HTTP's headers take. */
const HTTP_BYTES = { request: 40, answer: 100 };
/** A WebSocket opens with a long request and an answer without a body. Its messages carry no headers. */
const SOCKET_BYTES = { leastRequest: 140, leastAnswer: 120, mostAnswer: 320, message: 48 };
/** Less than what the headers of an upgrade add to a request. */
const ALIKE_BYTES = 32;
const MAX_COMPARED = 200;

type Counts = Pick<Connection, "exchanges" | "receivedBytes" | "sentBytes">;

function isHttp({ exchanges, receivedBytes, sentBytes }: Counts): boolean {
  return exchanges > 0 && receivedBytes / exchanges >= HTTP_BYTES.request && sentBytes / exchanges >= HTTP_BYTES.answer;
}

function hasSizeOfSocket({ exchanges, receivedBytes, sentBytes }: Counts): boolean {
  const { leastRequest, leastAnswer, mostAnswer, message } = SOCKET_BYTES;
  return (
    receivedBytes >= leastRequest && sentBytes >= leastAnswer && sentBytes <= mostAnswer + message * (exchanges - 1)
  );
}

/** A few short answers are as small as an upgrade. But then a pool's other connections have carried many of that size. */
function mayBeSocket(connection: Connection, pooled: readonly Connection[]): boolean {
  const isAlike = (other: Connection): boolean =>
    (["receivedBytes", "sentBytes"] as const).every(
      (key) => Math.abs(other[key] / other.exchanges - connection[key] / connection.exchanges) <= ALIKE_BYTES,
    );
  return connection.streamedMs >= PUSHING_MS || (hasSizeOfSocket(connection) && !pooled.some(isAlike));
}

/**
 * Gives a function that is shown the connections again and again, and picks those that are in use.
 * With `keepsSilent`, so is one that may be a WebSocket, however long it has said nothing.
 */
export function watchUse({ keepsSilent }: { keepsSilent: boolean }): (all: readonly Connection[]) => Connection[] {
  const first = new Map<string, Connection>();
  const streamed = new Set<string>();
  // A busy pool is never quiet, and never idle all at once. Each of its connections has been, between two requests.
  const hasTurned = ({ id, exchanges, receivedBytes, sentBytes, pending, quietMs }: Connection): boolean => {
    const then = first.get(id);
    if (!then || streamed.has(id) || (pending && quietMs >= PROMPT_MS) || receivedBytes === then.receivedBytes)
      return false;
    return isHttp({
      exchanges: exchanges - then.exchanges,
      receivedBytes: receivedBytes - then.receivedBytes,
      sentBytes: sentBytes - then.sentBytes,
    });
  };
  return (all) => {
    const pooled = all.filter((one) => isHttp(one) && !hasSizeOfSocket(one)).slice(0, MAX_COMPARED);
    return all.filter((connection) => {
      const { id, pending, quietMs, streamedMs } = connection;
      if (!first.has(id)) first.set(id, connection);
      if (streamedMs >= PROMPT_MS) streamed.add(id);
      if (hasTurned(connection)) return false;
      // A server that has gone on sending is given longer pauses than one that has answered at once.
      if (pending || quietMs < Math.min(Math.max(QUIET_MS, streamedMs), PUSHING_MS)) return true;
      return keepsSilent && mayBeSocket(connection, pooled);
    });
  };
}
