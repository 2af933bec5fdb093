import type { ErrorBody } from "../../protocol/checkin.ts";
import { type AnyInput, type Argument, type Input, pathOf, type ReplyOf } from "../../protocol/routes/contract.ts";
import { session } from "../session/session.ts";
import { setHubTime } from "./clock.ts";
import type { At, Known, PathsOf } from "./contracts.ts";

const TIMEOUT_MS = 60_000;

/** The hub, or a proxy before it, answered and said no. */
export class Refusal extends Error {
  readonly code: string | undefined;
  /** The fact, without its remedy. */
  readonly detail: string;

  constructor(
    readonly status: number,
    { code, detail, remedy }: Partial<ErrorBody>,
  ) {
    // The remedy for a 401 is about the command line's flags.
    super([detail ?? `The hub cannot be reached (${status}).`, status !== 401 && remedy].filter(Boolean).join(" "));
    this.code = code;
    this.detail = detail ?? this.message;
  }
}

/** Whether the hub itself refused, and would again. Any other error says nothing of what was asked about. */
export function isFinal(error: unknown): error is Refusal {
  return error instanceof Refusal && error.code !== undefined && error.status < 500 && error.status !== 429;
}

export function problemOf(error: unknown): string {
  return error instanceof Refusal ? error.message : "The hub cannot be reached.";
}

interface Options {
  readonly signal?: AbortSignal | undefined;
  /** In place of the session's. */
  readonly token?: string | undefined;
}

/** A contract is named by its method and path. A final `*` takes the parameter of that name. */
export async function call<Method extends Known["method"], Path extends PathsOf<Method>>(
  method: Method,
  path: Path,
  ...[input]: Argument<Input<At<Method, Path>> & Options>
): Promise<ReplyOf<At<Method, Path>>> {
  const { params, query = {}, body, signal, token } = ((input as unknown) ?? {}) as AnyInput & Options;
  // A filter that was left empty is no filter.
  const filters = Object.fromEntries(Object.entries(query).filter(([, value]) => value !== ""));
  const rest = (params?.["*"] ?? "").split("/").map(encodeURIComponent).join("/");
  const whole = (path as string).replace(/\*$/, () => rest);
  const reply = await fetch(`.${pathOf({ path: whole }, { params, query: filters })}`, {
    method,
    headers: { ...session.headers(token), ...(body !== undefined && { "content-type": "application/json" }) },
    body: body === undefined ? null : JSON.stringify(body),
    redirect: "error",
    signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])]),
  });
  if (!reply.ok) {
    const refusal = new Refusal(reply.status, await reply.json().catch(() => ({})));
    if (reply.status === 401 && !token) session.end(refusal.message);
    throw refusal;
  }
  const json = reply.status === 204 ? undefined : await reply.json();
  if (typeof json?.now === "number") setHubTime(json.now);
  return json;
}

export function get<Path extends PathsOf<"GET">>(
  path: Path,
  ...input: Argument<Input<At<"GET", Path>> & Options>
): Promise<ReplyOf<At<"GET", Path>>> {
  return call("GET", path, ...input);
}

/** For `catch`, where a 404 is an answer like any other. */
export function unlessFound<T>(otherwise: T): (error: unknown) => T {
  return (error) => {
    if (isFinal(error) && error.status === 404) return otherwise;
    throw error;
  };
}
