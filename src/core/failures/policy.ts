export const EXIT = { done: 0, failed: 1, usage: 2, temporary: 75, configuration: 78 } as const;

export interface FailurePolicy {
  /** `backoff`: tried again unasked. `republish`: not before the next publish. `never`: an operator must act. */
  readonly retry: "backoff" | "republish" | "never";
  readonly exitCode: number;
  /** The hub's answer when the failure ends one of its requests. */
  readonly httpStatus?: number;
}

/** Passes by itself, and is never reported as a failed deploy. */
export const temporary = { retry: "backoff", exitCode: EXIT.temporary } as const;
/** Caused by the node or the vault, so it can be put right without a new publish. */
export const mendable = { retry: "backoff", exitCode: EXIT.failed } as const;
/** Caused by what was published. */
export const rejected = { retry: "republish", exitCode: EXIT.failed } as const;
export const refused = { retry: "never", exitCode: EXIT.failed } as const;
export const misconfigured = { retry: "never", exitCode: EXIT.configuration } as const;
