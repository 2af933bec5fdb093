// The way to the sign-in provider and back. The tab keeps the sign-in's secret and the place that was asked for, so no
// link can finish a sign-in here, or choose where it leads.
import { call } from "../data/api.ts";
import { session } from "./session.ts";

const BEGUN_KEY = "tugd.sign-in";

export async function goToProvider(ask_again: boolean): Promise<void> {
  const body = { client: "dashboard", ask_again } as const;
  const { url, secret } = await call("POST", "/v1/sign-in/begin", { body, token: "none" });
  sessionStorage.setItem(BEGUN_KEY, JSON.stringify({ secret, hash: location.hash }));
  location.assign(url);
}

function comeBack(): Promise<void> | undefined {
  const code = /^#(tugd_in_.*)/.exec(location.hash)?.[1];
  if (!code) return undefined;
  const { secret = "", hash = "" } = JSON.parse(sessionStorage.getItem(BEGUN_KEY) ?? "{}");
  sessionStorage.removeItem(BEGUN_KEY);
  history.replaceState(null, "", `#${hash.slice(1)}`);
  dispatchEvent(new Event("hashchange"));
  return call("POST", "/v1/sign-in/finish", { body: { code, secret }, token: "none" }).then(({ token }) =>
    session.begin(token, true),
  );
}

let returning = comeBack();
// The login page says why, if it is shown.
returning?.catch(() => undefined);

/** The end of the sign-in that this page was loaded for, if it was. It is given once. */
export function takeReturning(): Promise<void> | undefined {
  const taken = returning;
  returning = undefined;
  return taken;
}
