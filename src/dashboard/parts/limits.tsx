import type { VNode } from "preact";
import { useMe } from "../data/me.ts";

/** What the viewer is limited to, in words. Undefined for one who sees everything. */
export function useLimits(): string | undefined {
  const me = useMe();
  const each = (me?.rights ?? []).map(({ envs, stacks }) => [stacks.join(", "), envs.join(", ")]);
  if (each.length === 0 || each.some(([stacks, envs]) => !stacks && !envs)) return undefined;
  return [...new Set(each.map(([stacks, envs]) => `${stacks || "the stacks"}${envs ? ` in ${envs}` : ""}`))].join("; ");
}

/** So that what is left out is not taken for absent. */
export function Limits(): VNode | null {
  const limits = useLimits();
  return limits ? <p class="strip idle">This view is limited to {limits}. Nothing else is shown or counted.</p> : null;
}
