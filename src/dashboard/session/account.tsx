import type { VNode } from "preact";
import { session } from "./session.ts";

/** At the end of the header. */
export function Account(): VNode {
  return (
    <button type="button" onClick={() => session.end()}>
      Sign out
    </button>
  );
}
