import { type Duplex, Readable } from "node:stream";
import type { Dispatcher } from "undici";

const MAX_REFUSAL_BYTES = 64 * 1024;

export interface Upgraded {
  readonly statusCode: number;
  readonly headers: Record<string, string>;
  readonly body: Readable;
  /** With a 101. It is the caller's from then on. */
  readonly socket?: Duplex;
}

/** Like undici's own `upgrade`, which drops the server's reason when it says no. */
export function upgrade(
  dispatcher: Dispatcher,
  options: Dispatcher.DispatchOptions & { readonly upgrade: string },
  signal: AbortSignal,
): Promise<Upgraded> {
  const { promise, resolve, reject } = deferred<Upgraded>();
  const chunks: Buffer[] = [];
  let answer = { statusCode: 0, headers: {} };
  let abort: ((reason: Error) => void) | undefined;
  const stop = (): void => {
    abort?.(signal.reason);
    reject(signal.reason);
  };
  signal.addEventListener("abort", stop);
  dispatcher.dispatch(options, {
    onConnect(given) {
      abort = given;
      if (signal.aborted) stop();
    },
    onUpgrade(statusCode, raw, socket) {
      // Whoever reads from it learns of its end.
      socket.on("error", () => undefined);
      resolve({ statusCode, headers: headersOf(raw), body: Readable.from([]), socket });
    },
    onHeaders(statusCode, raw) {
      answer = { statusCode, headers: headersOf(raw) };
      return true;
    },
    onData(chunk) {
      if (Buffer.concat(chunks).length < MAX_REFUSAL_BYTES) chunks.push(Buffer.from(chunk));
      return true;
    },
    onComplete: () => resolve({ ...answer, body: Readable.from(chunks) }),
    onError: reject,
  });
  return promise.finally(() => signal.removeEventListener("abort", stop));
}

function deferred<T>(): { promise: Promise<T>; resolve(value: T): void; reject(error: unknown): void } {
  let settlers!: { resolve(value: T): void; reject(error: unknown): void };
  const promise = new Promise<T>((resolve, reject) => {
    settlers = { resolve, reject };
  });
  return { promise, ...settlers };
}

function headersOf(raw: unknown): Record<string, string> {
  const words = Array.isArray(raw) ? raw.map(String) : [];
  return Object.fromEntries(words.flatMap((name, at) => (at % 2 ? [] : [[name.toLowerCase(), words[at + 1] ?? ""]])));
}
