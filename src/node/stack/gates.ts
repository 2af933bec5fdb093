import type { Release } from "./state/release-record.ts";

export type StartPurpose = "deploy" | "recover" | "heal" | "resume";

export interface Admitted {
  /** The stack is placed, so its containers run with restart policy `no` and only the agent starts them. */
  readonly placed: boolean;
  /** No service of it may run twice, not even for a moment. Unless it is known not to be so, a placed stack counts as that. */
  readonly singleOwner?: boolean | undefined;
}

/** Decides whether this node may start a stack's containers. It is always asked under the stack lock. */
export interface Admission {
  /** Runs `start`, or throws without running it. Nothing has been stopped yet. */
  admit<T>(stack: string, purpose: StartPurpose, start: (admitted: Admitted) => Promise<T>): Promise<T>;
  /** Throws what the plan alone says against a start. It reserves nothing, so it needs no lock. */
  foresee(stack: string): Promise<{ singleOwner: boolean }>;
  /** The engine has confirmed that none of the stack's containers is left. */
  stopped(stack: string): Promise<void>;
}

/** For a node that takes no part in placement. */
export const admitAll: Admission = {
  admit: (_stack, _purpose, start) => start({ placed: false }),
  foresee: () => Promise.resolve({ singleOwner: false }),
  stopped: () => Promise.resolve(),
};

/** A rollout's say in when a staged release may replace the running one. Both are asked under the stack lock. */
export interface SwitchGate {
  /** The release is staged, pulled and recorded as held. False leaves it so, and the question comes again. */
  cleared(release: Release, signal: AbortSignal): Promise<boolean>;
  /** Asked once admitted, just before anything changes, and again after a crash. Throws to keep it held. */
  confirm(release: Release, signal: AbortSignal): Promise<void>;
}
