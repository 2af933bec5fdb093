// What a person asks of a container as it runs: its log, a command in it or in one like it, and what it uses.
import type { Duplex, Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { collect } from "../../core/chunks.ts";
import { errnoOf, Failure, messageOf } from "../../core/failure.ts";
import { text } from "./replies.ts";
import type { EngineSocket } from "./socket.ts";

export interface Written {
  readonly stream: "stdout" | "stderr";
  readonly data: Buffer;
}

export interface RawLine extends Pick<Written, "stream"> {
  /** As `2026-01-02T03:04:05.000000000Z`. */
  readonly at: string;
  readonly text: string;
  /** It was longer than `MAX_LINE_BYTES`. */
  readonly isCut: boolean;
}

export interface LogRequest {
  readonly after: string | undefined;
  readonly lines: number | undefined;
  readonly follow: boolean;
}

interface Size {
  readonly columns: number;
  readonly rows: number;
}

export interface CommandRequest {
  readonly command: readonly string[];
  readonly terminal?: Size | undefined;
  readonly user?: string | undefined;
  readonly workdir?: string | undefined;
}

export interface Attached {
  readonly input: Writable;
  readonly output: AsyncIterable<Written>;
  resize(size: Size): Promise<void>;
  /** Once the output has ended. */
  exitCode(): Promise<number>;
  /** Lets go of the command, and ends it as far as the engine can. */
  end(): Promise<void>;
}

export interface Streams {
  /** In batches, as they come. */
  logs(id: string, request: LogRequest, signal: AbortSignal): AsyncIterable<RawLine[]>;
  exec(id: string, request: CommandRequest): Promise<Attached>;
  /** Starts a container that is like `id`, and goes when its command ends. `id` itself is removed. */
  runInPlaceOf(id: string, as: { name: string; labels: object }, request: CommandRequest): Promise<Attached>;
  usage(id: string): Promise<{ cpuNs: number; memoryBytes: number } | undefined>;
  diskBytes(id: string): Promise<number | undefined>;
}

export const MAX_LINE_BYTES = 128 * 1024;
const HEADER_BYTES = 8;
const LOG_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z /;
const START_TIMEOUT_MS = 120_000;
const SIZE_TIMEOUT_MS = 5000;
const EXIT_POLL = { tries: 500, everyMs: 10 };
/** Ctrl-C, then Ctrl-D. */
const HANG_UP = ["\x03", "\x04"];
const HANG_UP_PAUSE_MS = 100;

const containerPath = (id: string): string => `/containers/${encodeURIComponent(id)}`;

export function streamsOf(socket: EngineSocket): Streams {
  return {
    logs: (...args) => readLogs(socket, ...args),
    exec: (...args) => exec(socket, ...args),
    runInPlaceOf: (...args) => runInPlaceOf(socket, ...args),
    usage: (id) =>
      socket.json(`${containerPath(id)}/stats`, { query: { stream: 0, "one-shot": 1 }, absent: [404] }, toUsage),
    diskBytes: (id) =>
      socket.json(
        `${containerPath(id)}/json`,
        { query: { size: 1 }, absent: [404], timeoutMs: SIZE_TIMEOUT_MS },
        ({ SizeRw }: { SizeRw?: number }) => Number(SizeRw) || 0,
      ),
  };
}

interface RawStats {
  cpu_stats?: { cpu_usage?: { total_usage?: number } };
  memory_stats?: { usage?: number; stats?: Record<string, number> };
}

/** Memory is counted as `docker stats` does, without the cache that the kernel can drop. */
function toUsage({ cpu_stats, memory_stats: { usage = 0, stats = {} } = {} }: RawStats) {
  const memoryBytes = Math.max(0, Number(usage - (stats.total_inactive_file ?? stats.inactive_file ?? 0)) || 0);
  return { cpuNs: Number(cpu_stats?.cpu_usage?.total_usage) || 0, memoryBytes };
}

/** Without a terminal, the engine puts a header before each piece. Pieces that arrive together are joined. */
export async function* unframe(chunks: AsyncIterable<Buffer>, hasTerminal: boolean): AsyncIterable<Written> {
  let header: Buffer = Buffer.alloc(0);
  let stream: Written["stream"] = "stdout";
  let left = hasTerminal ? Number.POSITIVE_INFINITY : 0;
  for await (const chunk of chunks) {
    const runs: { stream: Written["stream"]; pieces: Buffer[] }[] = [];
    for (let at = 0; at < chunk.length; ) {
      const piece = chunk.subarray(at, at + Math.min(chunk.length, left || HEADER_BYTES - header.length));
      at += piece.length;
      if (left > 0) {
        left -= piece.length;
        if (runs.at(-1)?.stream !== stream) runs.push({ stream, pieces: [] });
        runs.at(-1)?.pieces.push(piece);
        continue;
      }
      header = Buffer.concat([header, piece]);
      if (header.length < HEADER_BYTES) continue;
      [stream, left, header] = [header[0] === 1 ? "stdout" : "stderr", header.readUInt32BE(4), Buffer.alloc(0)];
    }
    for (const run of runs) yield { stream: run.stream, data: Buffer.concat(run.pieces) };
  }
}

/** The engine cuts a long line into parts, and puts the line's time before each. They are made whole again. */
export async function* linesOf(output: AsyncIterable<Written>): AsyncIterable<RawLine[]> {
  // In latin1, which has a character for each byte, so that one that is split between parts survives.
  const partial = { stdout: "", stderr: "" };
  const toLines = (stream: Written["stream"], raws: string[]): RawLine[] =>
    raws.flatMap((raw) => {
      const [time] = LOG_TIME.exec(raw) ?? [];
      if (!time) return [];
      const whole = raw.replaceAll(time, "").replace(/\r$/, "");
      const line = Buffer.from(whole.slice(0, MAX_LINE_BYTES), "latin1").toString();
      return { at: time.trimEnd(), stream, text: line, isCut: whole.length > MAX_LINE_BYTES };
    });
  for await (const { stream, data } of output) {
    const raws = (partial[stream] + data.toString("latin1")).split("\n");
    partial[stream] = (raws.pop() ?? "").slice(0, 2 * MAX_LINE_BYTES);
    if (raws.length > 0) yield toLines(stream, raws);
  }
  yield [...toLines("stdout", [partial.stdout]), ...toLines("stderr", [partial.stderr])];
}

async function* readLogs(
  socket: EngineSocket,
  id: string,
  { after, lines, follow }: LogRequest,
  signal: AbortSignal,
): AsyncIterable<RawLine[]> {
  const translate = ({ Config }: { Config: { Tty?: boolean } }): boolean => Config.Tty === true;
  const hasTerminal = await socket.json(`${containerPath(id)}/json`, { absent: [404] }, translate);
  if (hasTerminal === undefined) return;
  const since = after ? `${Math.max(0, Date.parse(`${after.slice(0, 19)}Z`) / 1000)}.${after.slice(20, 29)}` : 0;
  const query = { stdout: 1, stderr: 1, timestamps: 1, tail: lines ?? "all", follow: Number(follow), since };
  // 501: its logging driver keeps nothing to read back.
  const request = { query, absent: [404, 409, 501], timeoutMs: START_TIMEOUT_MS };
  const body = await socket.stream(`${containerPath(id)}/logs`, request, signal);
  for await (const batch of linesOf(unframe(body, hasTerminal))) yield batch.filter(({ at }) => !after || at > after);
}

/** A command may end with input unread. Node would then close the connection, and drop the output that is still in it. */
function ignoreWriteErrors(stream: Duplex): void {
  const [write, writeMany] = [stream._write.bind(stream), stream._writev?.bind(stream)];
  stream._write = (chunk, encoding, done) => write(chunk, encoding, () => done());
  if (writeMany) stream._writev = (chunks, done) => writeMany(chunks, () => done());
}

/** For the same reason the connection may end in a reset, after all of the output. */
async function* outputOf(stream: Duplex): AsyncIterable<Buffer> {
  try {
    yield* stream.iterator({ destroyOnReturn: false });
  } catch (error) {
    if (errnoOf(error) !== "ECONNRESET")
      throw new Failure("ENGINE_UNAVAILABLE", `The command's output broke off: ${messageOf(error)}.`);
    for (let rest = stream.read(); rest !== null; rest = stream.read()) yield rest;
  }
}

function attached(socket: EngineSocket, path: string, stream: Duplex, { terminal }: CommandRequest) {
  const resize = async ({ columns, rows }: Size): Promise<void> => {
    // The command may have ended already.
    await socket.bytes(`${path}/resize`, { method: "POST", query: { w: columns, h: rows } }).catch(() => undefined);
  };
  ignoreWriteErrors(stream);
  // An engine before 23 takes no size until the command runs.
  if (terminal) void resize(terminal);
  return {
    input: stream,
    output: unframe(outputOf(stream), terminal !== undefined),
    resize,
  };
}

const ATTACH_ALL = { AttachStdin: true, AttachStdout: true, AttachStderr: true };

async function exec(socket: EngineSocket, id: string, request: CommandRequest): Promise<Attached> {
  const { command, terminal, user, workdir } = request;
  const screen = { Tty: terminal !== undefined, ConsoleSize: terminal && [terminal.rows, terminal.columns] };
  const json = { ...ATTACH_ALL, ...screen, Cmd: command, User: user, WorkingDir: workdir };
  const path = await socket.json(
    `${containerPath(id)}/exec`,
    { method: "POST", json, newest: true, absent: [404, 409] },
    ({ Id }: { Id: string }) => `/exec/${encodeURIComponent(text(Id))}`,
  );
  if (!path) throw new Failure("CONTAINER_STOPPED", "The container has just stopped.", { remedy: "Try again." });
  const stream = await socket.attach(`${path}/start`, { json: screen });
  return {
    ...attached(socket, path, stream, request),
    async exitCode() {
      const read = ({ Running, ExitCode }: { Running: boolean; ExitCode: number | null }) =>
        Running ? null : ExitCode;
      for (let tries = 0; tries < EXIT_POLL.tries; tries++) {
        const code = await socket.json(`${path}/json`, { absent: [404] }, read);
        if (typeof code === "number") return code;
        if (code === undefined) break;
        await sleep(EXIT_POLL.everyMs);
      }
      throw new Failure("ENGINE_UNAVAILABLE", "The engine has lost the command, so its exit code is not known.");
    },
    async end() {
      // The engine cannot signal such a command, and would leave a shell waiting for ever.
      for (const key of terminal && stream.writable ? HANG_UP : []) {
        stream.write(key);
        await sleep(HANG_UP_PAUSE_MS);
      }
      stream.destroy();
    },
  };
}

interface RawPattern {
  Id: string;
  Config: { Hostname?: string; Labels?: object; Cmd?: string[]; User?: string; WorkingDir?: string };
  HostConfig: { NetworkMode: string };
  NetworkSettings: { Networks?: Record<string, { Links?: string[] | null }> };
}

/** Compose can create a container, but not one whose input ends when its sender's does. */
async function runInPlaceOf(
  socket: EngineSocket,
  id: string,
  { name, labels }: { name: string; labels: object },
  request: CommandRequest,
): Promise<Attached> {
  const { command, terminal, user, workdir } = request;
  const remove = (path: string): Promise<unknown> =>
    socket.bytes(path, {
      method: "DELETE",
      query: { force: 1, v: 1 },
      absent: [404, 409],
      timeoutMs: START_TIMEOUT_MS,
    });
  const pattern = await socket.json(`${containerPath(id)}/json`, { newest: true }, (raw: RawPattern) => raw);
  await remove(containerPath(id));
  if (!pattern) throw new Failure("ENGINE_UNAVAILABLE", "The engine has lost the new container.");
  const { Id, Config, HostConfig, NetworkSettings } = pattern;
  const json = {
    ...Config,
    ...ATTACH_ALL,
    Hostname: Id.startsWith(Config.Hostname ?? "") ? "" : Config.Hostname,
    Labels: labels,
    Cmd: command.length > 0 ? command : Config.Cmd,
    User: user ?? Config.User,
    WorkingDir: workdir ?? Config.WorkingDir,
    Tty: terminal !== undefined,
    OpenStdin: true,
    StdinOnce: true,
    Healthcheck: { Test: ["NONE"] },
    HostConfig: {
      ...HostConfig,
      AutoRemove: true,
      RestartPolicy: { Name: "no" },
      // A dump must not be copied into the host's logs.
      LogConfig: { Type: "none" },
      ConsoleSize: terminal && [terminal.rows, terminal.columns],
    },
  };
  await socket.bytes("/containers/create", { method: "POST", query: { name }, json, newest: true });
  const path = containerPath(name);
  const over = new AbortController();
  let stream: Duplex | undefined;
  const end = async (): Promise<void> => {
    over.abort();
    stream?.destroy();
    await socket.bytes(`${path}/stop`, { method: "POST", absent: [404], timeoutMs: START_TIMEOUT_MS }).catch(() => {});
    await remove(path);
  };
  try {
    for (const [network, { Links }] of Object.entries(NetworkSettings.Networks ?? {})) {
      if (network === HostConfig.NetworkMode) continue;
      const joining = { method: "POST", json: { Container: name, EndpointConfig: { Links } } } as const;
      await socket.bytes(`/networks/${encodeURIComponent(network)}/connect`, joining);
    }
    stream = await socket.attach(`${path}/attach`, { query: { stream: 1, stdin: 1, stdout: 1, stderr: 1 } });
    const ending = await socket.stream(
      `${path}/wait`,
      { method: "POST", query: { condition: "removed" } },
      over.signal,
    );
    await socket.bytes(`${path}/start`, { method: "POST", timeoutMs: START_TIMEOUT_MS });
    const exitCode = async (): Promise<number> => {
      const said = await collect(ending).catch(() => "");
      return socket.understood(`${path}/wait`, () => Number(JSON.parse(said.toString()).StatusCode));
    };
    return { ...attached(socket, path, stream, request), exitCode, end };
  } catch (error) {
    await end().catch(() => undefined);
    throw error;
  }
}
