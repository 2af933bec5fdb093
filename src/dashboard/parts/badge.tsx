import type { ComponentChildren, VNode } from "preact";

const TONES = {
  bad: "failed halted error unhealthy dead restarting violation fenced",
  warn: "unknown offline unmanaged revoked stopped waiting paused reverting returning returned aborted warn exited frozen",
  busy: "working held pending running committed activating active certified starting pulling pulled draining reserved",
  good: "succeeded healthy online completed applied done up cleared selected",
};
const TONE_OF = new Map(
  Object.entries(TONES).flatMap(([tone, states]) => states.split(" ").map((state) => [state, tone])),
);

/** The class that gives a state its colours. */
export function toneOf(state: string): string {
  return TONE_OF.get(state) ?? "idle";
}

export function Badge({ state, children }: { state: string; children?: ComponentChildren }): VNode {
  return <span class={`badge ${toneOf(state)}`}>{children ?? state}</span>;
}
