import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Whoami } from "../../protocol/login.ts";
import { rightsInWords } from "../../protocol/rights.ts";
import { call, get, problemOf } from "../data/api.ts";
import { refresh, useLive } from "../data/live.ts";
import { useMe } from "../data/me.ts";
import { Dialog } from "../parts/dialog.tsx";
import { Table } from "../parts/table.tsx";
import { Age } from "../parts/text.tsx";
import { session } from "./session.ts";

const SIGN_OUT_MS = 3000;

async function signOut(): Promise<void> {
  if (!session.isOfPerson()) return session.end();
  const input = { params: { id: "current" }, signal: AbortSignal.timeout(SIGN_OUT_MS) };
  await call("DELETE", "/v1/sessions/:id", input).then(
    () => session.end(),
    () =>
      session.end("This browser is signed out. The hub did not answer, so it lists the session until that expires."),
  );
}

/** At the end of the header. */
export function Account(): VNode {
  const me = useMe();
  const [isOpen, setOpen] = useState(false);
  if (!me?.session) return <SignOut />;
  return (
    <>
      <button type="button" class="person" aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {me.name}
      </button>
      {isOpen && <Sessions me={me} onClose={() => setOpen(false)} />}
    </>
  );
}

function SignOut(): VNode {
  return (
    <button type="button" onClick={signOut}>
      Sign out
    </button>
  );
}

function Sessions({ me, onClose }: { me: Whoami; onClose: () => void }): VNode {
  const { data, problem } = useLive((signal) => get("/v1/sessions", { signal }), []);
  const [refusal, setRefusal] = useState<string>();
  const [tokens, setTokens] = useState<readonly string[]>([]);

  function end(id: string): void {
    setRefusal(undefined);
    call("DELETE", "/v1/sessions/:id", { params: { id } })
      .then(
        ({ tokens_left }) => setTokens(tokens_left),
        (error) => setRefusal(problemOf(error)),
      )
      .finally(refresh);
  }

  return (
    <Dialog title={me.name} onClose={onClose}>
      <div class="sessions">
        <p>
          You are {me.rights.map(rightsInWords).join("; ")}. This session ends <Age at={me.expires_at} />.
        </p>
        <div class="choices">
          <button type="button" onClick={onClose}>
            Close
          </button>
          <SignOut />
        </div>
        {data && (
          <Table
            header={["Person", "Where", "Began", "Session"]}
            items={data.sessions}
            keyOf={({ id }) => id}
            row={({ id, person, client, address, created_at, current }) => [
              person,
              `${client === "cli" ? "command line" : client}${address ? `, ${address}` : ""}`,
              <Age key="age" at={created_at} />,
              current ? (
                "this one"
              ) : (
                <button
                  key="end"
                  type="button"
                  aria-label={`End the session ${id} of ${person}`}
                  onClick={() => end(id)}
                >
                  End
                </button>
              ),
            ]}
          />
        )}
        <p role="alert" class="problem">
          {refusal ?? problem ?? (tokens.length > 0 && `Tokens that they made still work: ${tokens.join(", ")}.`)}
        </p>
      </div>
    </Dialog>
  );
}
