// Which connections a drain waits for. No I/O.
// The kernel tells how much has passed each way and when, but not what. That is enough to tell most of them apart.
import type { Connection } from "../../../platform/engine/traffic/traffic.ts";

const QUIET_MS = 2000;
/** A server that speaks so long after its client is not answering a request. */
const PUSHING_MS = 10_000;
/** A request that is still unanswered after this long is waited for. */
const PROMPT_MS = 1000;
/** After a slow answer, so many prompt ones show that it was no stream. */
const PROMPT_EXCHANGES = 10;
/** The least that HTTP's headers take. */
const HTTP_BYTES = { request: 40, answer: 100 };
/** A WebSocket opens with a long request and an answer without a body. Its messages carry no headers. */
const SOCKET_BYTES = { leastRequest: 140, leastAnswer: 120, mostAnswer: 320, message: 48 };
/** Less than what the headers of an upgrade add to a request. */
const ALIKE_BYTES = 32;
/** An upgrade with no header but the three that it needs. */
const BARE_UPGRADE_BYTES = 129;
/** An answer may name its client, or count. */
const SAME_BYTES = 4;
/** A proxy passes a message on within this time. */
const PASSING_MS = 1000;
const MAX_COMPARED = 200;
/** A client tries to connect again after 1, 3 and 7 s at the latest. */
const RETRY_MS = 4500;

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
  return hasSizeOfSocket(connection) && !pooled.some(isAlike);
}

/** Each of its answers had this size, which is that of a page. */
export function hasAnswersOf({ sentBytes, exchanges }: Counts, bytes: number): boolean {
  return sentBytes !== BARE_UPGRADE_BYTES && Math.abs(sentBytes / exchanges - bytes) <= SAME_BYTES;
}

/** A WebSocket through a proxy has its other half among the proxy's `incoming`, which were seen up to `laterMs` after it. */
export function isPassedOn({ quietMs }: Connection, incoming: readonly Connection[], laterMs: number): boolean {
  return incoming.some((half) => Math.abs(half.quietMs - quietMs) <= laterMs + PASSING_MS);
}

/**
 * A client whose attempt met a full listen queue has no connection yet. Its next attempt goes where the first one went,
 * whatever the rules say by then. Gives a function that is told the count of such attempts, and says whether one may come.
 */
export function watchRetries(): (dropped: number, nowMs: number) => boolean {
  let last = { dropped: 0, atMs: Number.NEGATIVE_INFINITY };
  return (dropped, nowMs) => {
    if (dropped > last.dropped) last = { dropped, atMs: nowMs };
    return nowMs - last.atMs < RETRY_MS;
  };
}

export interface Use {
  readonly inUse: readonly Connection[];
  /** Silent, and either a WebSocket or kept alive after a short answer. */
  readonly doubtful: readonly Connection[];
}

/**
 * Gives a function that is shown the connections again and again, and picks those that are in use.
 * With `keepsSilent`, so is a stream, however long it has said nothing. Without it, none is doubtful.
 */
export function watchUse({ keepsSilent }: { keepsSilent: boolean }): (all: readonly Connection[]) => Use {
  const first = new Map<string, Connection>();
  const streamed = new Set<string>();
  // A busy pool is never quiet, and never idle all at once. Each of its connections has been, between two requests.
  const hasTurned = ({ id, exchanges, receivedBytes, sentBytes, pending, quietMs }: Connection): boolean => {
    const then = first.get(id);
    if (!then || (pending && quietMs >= PROMPT_MS) || receivedBytes === then.receivedBytes) return false;
    if (streamed.has(id) && exchanges - then.exchanges < PROMPT_EXCHANGES) return false;
    return isHttp({
      exchanges: exchanges - then.exchanges,
      receivedBytes: receivedBytes - then.receivedBytes,
      sentBytes: sentBytes - then.sentBytes,
    });
  };
  return (all) => {
    const pooled = all.filter((one) => isHttp(one) && !hasSizeOfSocket(one)).slice(0, MAX_COMPARED);
    const useOf = (connection: Connection): keyof Use | undefined => {
      const { id, pending, quietMs, streamedMs } = connection;
      if (!first.has(id) || streamedMs >= PROMPT_MS) first.set(id, connection);
      if (streamedMs >= PROMPT_MS) streamed.add(id);
      if (hasTurned(connection)) return undefined;
      // A server that has gone on sending is given longer pauses than one that has answered at once.
      if (pending || quietMs < Math.min(Math.max(QUIET_MS, streamedMs), PUSHING_MS)) return "inUse";
      if (!keepsSilent) return undefined;
      return streamedMs >= PUSHING_MS ? "inUse" : mayBeSocket(connection, pooled) ? "doubtful" : undefined;
    };
    const uses = all.map(useOf);
    const those = (use: keyof Use): Connection[] => all.filter((_, at) => uses[at] === use);
    return { inUse: those("inUse"), doubtful: those("doubtful") };
  };
}
