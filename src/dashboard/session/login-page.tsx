import "./session.css";
import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { get, problemOf, Refusal } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Brand, useTitle } from "../parts/page.tsx";
import { Prose } from "../parts/text.tsx";
import { goToProvider, takeReturning } from "./provider.ts";
import { session } from "./session.ts";

const OFFER_EVERY_MS = 60_000;

export function LoginPage({ notice }: { notice: string | undefined }): VNode {
  const field = useRef<HTMLInputElement>(null);
  const button = useRef<HTMLButtonElement>(null);
  const [problem, setProblem] = useState(notice);
  const [returning, setReturning] = useState(takeReturning);
  const asking = { everyMs: OFFER_EVERY_MS, aside: true };
  const offer = useLive((signal) => get("/v1/sign-in", { signal, token: "none" }), [], asking);
  const provider = offer.data?.provider;
  const [hasNoRole, setHasNoRole] = useState(false);
  function fail(error: unknown): void {
    setProblem(problemOf(error));
    setHasNoRole(error instanceof Refusal && error.code === "FORBIDDEN");
  }
  useTitle("Sign in");
  // biome-ignore lint/correctness/useExhaustiveDependencies: there is one, when the page is first shown
  useLayoutEffect(() => void returning?.catch(fail).finally(() => setReturning(undefined)), []);
  // biome-ignore lint/correctness/useExhaustiveDependencies: these decide which controls there are
  useLayoutEffect(() => {
    if (!field.current?.value) (button.current ?? field.current)?.focus();
  }, [provider?.label, returning]);

  function withToken(event: Event): void {
    event.preventDefault();
    const token = field.current?.value.trim() ?? "";
    if (!/^[!-~]+$/.test(token)) setProblem("That is not a token: it has spaces or unusual characters.");
    else get("/v1/whoami", { token }).then(() => session.begin(token), fail);
  }

  function withProvider(asAnother: boolean): void {
    const home = `${provider?.dashboard_url}/`;
    setProblem(undefined);
    // The provider leads back to one address, and only a tab that began there can finish.
    if (home === location.origin + location.pathname) goToProvider(asAnother).catch(fail);
    else location.assign(home + location.hash);
  }

  return (
    <main>
      <form class="card login" onSubmit={withToken}>
        <h1>
          <Brand />
        </h1>
        <p role="alert" class="problem">
          {problem && <Prose text={problem} />}
        </p>
        {returning ? (
          <p role="status">Signing in…</p>
        ) : (
          <>
            {provider && (
              <>
                <button ref={button} type="button" class="primary" onClick={() => withProvider(false)}>
                  Sign in with {provider.label}
                </button>
                {hasNoRole && (
                  <button type="button" onClick={() => withProvider(true)}>
                    Use another account
                  </button>
                )}
                <p class="or">or</p>
              </>
            )}
            <label for="token">Token</label>
            {/* The field has no name, so not even a form that was sent would put the token in an address. */}
            <input ref={field} id="token" type="password" required autocomplete="current-password" />
            <button type="submit" class={provider ? undefined : "primary"}>
              {provider ? "Use the token" : "Sign in"}
            </button>
            {!provider && (
              <p class="quiet">
                An admin makes a token with <code>tugd token create NAME --role viewer</code>
              </p>
            )}
          </>
        )}
      </form>
    </main>
  );
}
