import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Whoami } from "../../protocol/login.ts";

export const Me = createContext<Whoami | undefined>(undefined);

/** Who is signed in, with their role and limits. Undefined until the hub has said. */
export function useMe(): Whoami | undefined {
  return useContext(Me);
}
