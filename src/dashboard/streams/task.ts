// A task on one node, over the same WebSocket route that the commands use.
import type { z } from "zod";
import { BROWSER_PROTOCOL, type BrowserHello } from "../../protocol/browser-stream.ts";
import { pathOf } from "../../protocol/routes/contract.ts";
import type { taskApi } from "../../protocol/routes/tasks.ts";
import type { Input, Output, Task, taskRequestSchema } from "../../protocol/tasks.ts";
import { Refusal } from "../data/api.ts";
import { session } from "../session/session.ts";

const CONNECT_MS = 15_000;
const NO_STREAM =
  "The stream to the hub did not open. If the page is live, a proxy does not pass WebSockets or the Host header on.";
const BROKEN = "The stream broke off before the task had ended.";

type Request = z.input<typeof taskRequestSchema>;

export interface Place {
  readonly env: string;
  readonly node: string;
}

interface Listening {
  readonly signal: AbortSignal;
  onOutput?(output: Output): void;
  /** What a command wrote. */
  onBytes?(bytes: Uint8Array): void;
}

export interface Stream<Result> {
  /** Rejects with a `Refusal`, which has no code if the stream itself failed. */
  readonly result: Promise<Result>;
  send(input: Input | Uint8Array<ArrayBuffer>): void;
}

function pathFor(task: Request["task"]): (typeof taskApi)[Task["kind"]]["path"] {
  return "stack" in task ? `/v1/envs/:env/stacks/:stack/tasks/${task.kind}` : `/v1/envs/:env/tasks/${task.kind}`;
}

export function openTask<Result>(
  { env, node }: Place,
  request: Request,
  { signal, onOutput, onBytes }: Listening,
): Stream<Result> {
  const { task } = request;
  const path = pathOf(
    { path: pathFor(task) },
    { params: { env, stack: "stack" in task ? task.stack : "" }, query: { node } },
  );
  const socket = new WebSocket(new URL(`.${path}`, location.href).href.replace(/^http/, "ws"), BROWSER_PROTOCOL);
  socket.binaryType = "arraybuffer";
  const send: Stream<Result>["send"] = (input) => {
    if (socket.readyState === WebSocket.OPEN) socket.send(input instanceof Uint8Array ? input : JSON.stringify(input));
  };
  const over = new AbortController();
  const result = new Promise<Result>((resolve, reject) => {
    signal.throwIfAborted();
    signal.addEventListener("abort", () => reject(signal.reason), { signal: over.signal });
    const fail = (detail: string) => (): void => reject(new Refusal(503, { detail }));
    const deadline = setTimeout(fail(NO_STREAM), CONNECT_MS);
    socket.onclose = fail(NO_STREAM);
    socket.onopen = () => {
      clearTimeout(deadline);
      socket.onclose = fail(BROKEN);
      socket.send(JSON.stringify({ authorization: session.headers().authorization } satisfies BrowserHello));
      socket.send(JSON.stringify(request));
    };
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") return onBytes?.(new Uint8Array(data, 1));
      const output: Output = JSON.parse(data);
      if (output.type === "ready") send({ type: "go" });
      if (output.type !== "end") onOutput?.(output);
      else if (output.failure)
        reject(new Refusal(output.failure.code?.endsWith("_UNAVAILABLE") ? 503 : 409, output.failure));
      else resolve(output.result as Result);
    };
  });
  return {
    send,
    result: result.finally(() => {
      over.abort();
      socket.close();
    }),
  };
}
