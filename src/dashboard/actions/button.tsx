import "./actions.css";
import { type ComponentChildren, createContext, type VNode } from "preact";
import { useContext } from "preact/hooks";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { type Action, opened, type RouteName } from "./action.ts";

const EVERY_MS = 30_000;

const Denied = createContext<Readonly<Record<string, string>> | undefined>(undefined);

/** Asks the hub what the operator may not do in this environment or stack, for all that stands inside. */
export function Rights({
  env,
  stack,
  children,
}: {
  env?: string;
  stack?: string | undefined;
  children: ComponentChildren;
}): VNode {
  const query = { env, stack };
  const live = useLive((signal) => get("/v1/rights", { query, signal }), [query], { everyMs: EVERY_MS, aside: true });
  return <Denied.Provider value={live.data?.denied}>{children}</Denied.Provider>;
}

/** Why the operator may not use the route. Until the hub has said there is no reason, and the route itself refuses. */
export function useDenial(route: RouteName): string | undefined {
  return useContext(Denied)?.[route];
}

/** One that is disabled still takes the focus and a tap, and then tells why: a phone shows no tooltip. */
export function ActionButton({
  action,
  isPrimary,
  inRow,
}: {
  action: Action;
  isPrimary?: boolean;
  inRow?: boolean;
}): VNode {
  const obstacle = useDenial(action.route) ?? (action.obstacle || undefined);
  return (
    <button
      type="button"
      class={inRow ? "small" : isPrimary && !obstacle ? "primary" : undefined}
      aria-label={inRow ? `${action.label}: ${action.title}` : undefined}
      aria-haspopup="dialog"
      aria-disabled={obstacle !== undefined}
      title={obstacle}
      onClick={() => opened.set({ ...action, obstacle })}
    >
      {action.label}
    </button>
  );
}
