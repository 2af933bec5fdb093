import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { get, problemOf } from "../data/api.ts";
import { Brand, useTitle } from "../parts/page.tsx";
import { session } from "./session.ts";

export function LoginPage({ notice }: { notice: string | undefined }): VNode {
  const field = useRef<HTMLInputElement>(null);
  const [problem, setProblem] = useState(notice);
  useTitle("Sign in");
  useLayoutEffect(() => field.current?.focus(), []);

  function signIn(event: Event): void {
    event.preventDefault();
    const token = field.current?.value.trim() ?? "";
    if (!/^[!-~]+$/.test(token)) setProblem("That is not a token: it has spaces or unusual characters.");
    else {
      get("/v1/whoami", { token }).then(
        () => session.begin(token),
        (error) => setProblem(problemOf(error)),
      );
    }
  }

  return (
    <main>
      <form class="card login" onSubmit={signIn}>
        <h1>
          <Brand />
        </h1>
        <label for="token">Token</label>
        {/* The field has no name, so not even a form that was sent would put the token in an address. */}
        <input ref={field} id="token" type="password" required autocomplete="current-password" />
        <p role="alert" class="problem">
          {problem}
        </p>
        <button type="submit" class="primary">
          Sign in
        </button>
        <p class="quiet">
          An admin makes a token with <code>tugd token create NAME --role viewer</code>
        </p>
      </form>
    </main>
  );
}
