import type { ErrorBody } from "../protocol/checkin.ts";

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

/** The dashboard's only way to the hub, which is why it cannot change anything. */
export async function get<T>(segments: readonly string[], query?: Query, token = session.token()): Promise<T> {
  const reply = await fetch(`./${address(segments, query)}`, {
    headers: { authorization: `Bearer ${token}` },
    redirect: "error",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!reply.ok) throw new Refusal(reply.status, await reply.json().catch(() => ({})));
  const body = await reply.json();
  hubAheadMs = (body.now ?? Date.parse(reply.headers.get("date") ?? "")) - Date.now() || 0;
  return body;
}
