import type { ErrorBody } from "../protocol/checkin.ts";
import { type AnyInput, type Argument, type Input, pathOf, type ReplyOf } from "../protocol/routes/contract.ts";
import type { fleetApi } from "../protocol/routes/fleet.ts";
import type { InEnv, placementApi } from "../protocol/routes/placement.ts";
import type { rolloutApi } from "../protocol/routes/rollouts.ts";

const TOKEN_KEY = "tugd.token";
const TIMEOUT_MS = 60_000;

/** The hub answered, and said no. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    { detail, remedy }: Partial<ErrorBody>,
  ) {
    // The remedy for a 401 is about the command line's flags.
    super([detail ?? `The hub answered ${status}.`, status !== 401 && remedy].filter(Boolean).join(" "));
  }
}

/** The token lasts as long as its tab. It is no cookie, so no other site can have the browser send it. */
export const session = {
  token: (): string | null => sessionStorage.getItem(TOKEN_KEY),
  begin: (token: string): void => sessionStorage.setItem(TOKEN_KEY, token),
  end: (): void => sessionStorage.removeItem(TOKEN_KEY),
};

export type Query = Readonly<Record<string, string | number | undefined>>;

export function address(segments: readonly string[], query: Query = {}): string {
  const pairs = Object.entries(query).flatMap(([name, value]) => (value ? [[name, `${value}`]] : []));
  return segments.map(encodeURIComponent).join("/") + (pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : "");
}

let hubAheadMs = 0;

/** Ages go by the hub's clock, since the browser's may be wrong. */
export function hubNow(): number {
  return Date.now() + hubAheadMs;
}

type Contracts<Api> = Api[keyof Api];
type Placement = typeof placementApi;
type Readable = Extract<
  | Contracts<typeof fleetApi>
  | Contracts<typeof rolloutApi>
  | Contracts<{ [Name in keyof Placement]: InEnv<Placement[Name]> }>,
  { method: "GET" }
>;
type At<Path> = Extract<Readable, { path: Path }>;

/**
 * The dashboard's only way to the hub, which is why it cannot change anything. A contract is named by its path and
 * imported only as a type, so the compiler checks each call and no schema goes to the browser.
 */
export async function get<Path extends Readable["path"]>(
  path: Path,
  ...[input]: Argument<Input<At<Path>> & { readonly token?: string }>
): Promise<ReplyOf<At<Path>>> {
  const { params, query = {}, token = session.token() } = (input ?? {}) as AnyInput & { token?: string };
  // A filter that was left empty is no filter.
  const filters = Object.fromEntries(Object.entries(query).filter(([, value]) => value));
  const reply = await fetch(`.${pathOf({ path }, { params, query: filters })}`, {
    headers: { authorization: `Bearer ${token}` },
    redirect: "error",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!reply.ok) throw new Refusal(reply.status, await reply.json().catch(() => ({})));
  const body = await reply.json();
  hubAheadMs = (body.now ?? Date.parse(reply.headers.get("date") ?? "")) - Date.now() || 0;
  return body;
}
