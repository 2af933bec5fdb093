// Reads what the kernel and `ss` tell of a namespace's sockets. No I/O.
import type { Connection, Listening } from "./traffic.ts";

/** /proc/net/tcp writes each four bytes of an address backwards. The last form is IPv4 within IPv6. */
const LOOPBACK_IN_HEX = /^(?:\w{6}7F|0{24}01000000|0{16}FFFF0000\w{6}7F)$/;
const LOOPBACK = /^\[?(?:::ffff:)?127\.|^\[::1\]/;
/** `HTTP/`, a TLS alert or handshake, or the settings with which HTTP/2 begins. */
const WEB_ANSWER = /^(?:485454502f|1[56]03|0000..0400)/;

/** From /proc/net/tcp and tcp6, or else `ss`, and then /proc/net/arp. */
export function parseListening(text: string): Listening {
  const listeners = [
    ...[...text.matchAll(/^ *\d+: (\w+):(\w{4}) \w+:\w{4} 0A /gm)]
      .filter(([, address = ""]) => !LOOPBACK_IN_HEX.test(address))
      .map(([, address = "", port = ""]) => ({ address, port: Number.parseInt(port, 16) })),
    ...[...text.matchAll(/^LISTEN +\d+ +\d+ +([^\s%]+)(?:%\S+)?:(\d+) /gm)]
      .filter(([, address = ""]) => !LOOPBACK.test(address))
      .map(([, address = "", port]) => ({ address, port: Number(port) })),
  ];
  const ports = listeners.map(({ port }) => port);
  const bound = listeners.some(({ address }) => /[1-9a-f]/i.test(address));
  const neighbours = [...text.matchAll(/^(\d+\.\d+\.\d+\.\d+) +0x/gm)].map(([, address = ""]) => address);
  return { ports: [...new Set(ports)].sort((a, b) => a - b), bound, neighbours };
}

export function parseWebPorts(text: string): number[] {
  const answers = text.split("\n").map((line) => line.split(" "));
  return answers.flatMap(([port, answer = ""]) => (WEB_ANSWER.test(answer) ? Number(port) : [])).sort((a, b) => a - b);
}

/** From /proc/net/netstat, where a line of names comes before its line of numbers. */
export function parseDropped(text: string): number {
  const [names = [], counts = []] = (text.match(/^TcpExt: .*/gm) ?? []).map((line) => line.split(" "));
  return Number(counts[names.indexOf("ListenDrops")]) || 0;
}

export function parseConnections(text: string): Connection[] {
  const [own = [], proxied = []] = text.split(/^proxied$/m).map((part) =>
    part
      .replace(/\n[ \t]+/g, " ")
      .split("\n")
      .filter(Boolean)
      .map(parseSocket),
  );
  const served = own.filter(({ state }) => state === "LISTEN").map(({ port }) => port);
  // A container that has sent everything may still have it waiting in the host's proxy, which ends with it.
  const nothing = { port: 0, peer: "", quietMs: 0, streamedMs: 0, receivedBytes: 0, sentBytes: 0, exchanges: 0 };
  const unsent = proxied.filter(({ queued }) => queued).map(({ id }) => ({ id, pending: true, ...nothing }));
  return own
    .filter(({ state, port, peer }) => state !== "LISTEN" && served.includes(port) && !LOOPBACK.test(peer))
    .map(({ id, state, queued, port, peer, field }): Connection => {
      const [sentMs, heardMs] = [field("lastsnd"), field("lastrcv")];
      const unanswered = field("bytes_received") > 0 && (field("data_segs_out") === 0 || heardMs < sentMs);
      return {
        id,
        port: Number(port),
        peer: peer.replace(/^\[(?:::ffff:(?=\d+\.))?|\]?:\d+$/g, ""),
        pending: queued || unanswered || state === "SYN-RECV",
        quietMs: Math.min(sentMs, heardMs),
        streamedMs: Math.max(0, heardMs - sentMs),
        receivedBytes: field("bytes_received"),
        // Older kernels count only what was acknowledged.
        sentBytes: field("bytes_sent") || field("bytes_acked"),
        exchanges: Math.min(field("data_segs_in"), field("data_segs_out")),
      };
    })
    .concat(unsent);
}

interface Socket {
  readonly id: string;
  readonly state: string;
  readonly queued: boolean;
  readonly port: string;
  readonly peer: string;
  /** `ss` leaves out what is 0. */
  field(name: string): number;
}

function parseSocket(line: string): Socket {
  const [state = "", received, sent, local = "", peer = "", ...fields] = line.trim().split(/\s+/);
  return {
    id: `${local} ${peer}`,
    state,
    queued: Number(received) > 0 || Number(sent) > 0,
    port: local.slice(local.lastIndexOf(":") + 1),
    peer,
    field: (name) => Number(fields.find((one) => one.startsWith(`${name}:`))?.slice(name.length + 1) ?? 0),
  };
}
