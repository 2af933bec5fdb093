import type { Account } from "../../lab/provider.ts";
import type { TestHub } from "../harness.ts";

const NOBODY = { token: null };

export function begin(hub: TestHub, body: object = { client: "dashboard" }) {
  return hub.ok("POST", "/v1/sign-in/begin", body, NOBODY);
}

/** Brings the provider's answer to the hub, as a browser does. */
export async function bringBack(hub: TestHub, { pathname, search }: URL) {
  const reply = await hub.call("GET", pathname + search, undefined, NOBODY);
  return { ...reply, code: /tugd_in_[\w.-]+/.exec(reply.headers.location ?? reply.body)?.[0] };
}

export async function comeBack(hub: TestHub, account: Account, body?: object) {
  const { url, secret } = await begin(hub, body);
  return { secret, ...(await bringBack(hub, await account.visit(url))) };
}

export function finish(hub: TestHub, { code, secret }: { code?: string; secret: string }) {
  return hub.call("POST", "/v1/sign-in/finish", { code, secret }, NOBODY);
}

export async function trySignIn(hub: TestHub, account: Account) {
  return (await finish(hub, await comeBack(hub, account))).body;
}

/** Gives the session's token. */
export async function signIn(hub: TestHub, account: Account): Promise<string> {
  const body = await trySignIn(hub, account);
  if (!body.token) throw new Error(`The sign-in failed: ${JSON.stringify(body)}`);
  return body.token;
}
