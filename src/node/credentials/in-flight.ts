import type { Secret } from "../../core/secret.ts";

/** Counts the requests that use each token, so that a replaced one is revoked only after the last of them. */
export class InFlight {
  readonly #counts = new Map<string, number>();
  readonly #replaced = new Set<string>();
  readonly #revoking = new Set<Promise<void>>();
  readonly #revoke: (token: Secret) => Promise<void>;

  /** `revoke` must not reject. */
  constructor(revoke: (token: Secret) => Promise<void>) {
    this.#revoke = revoke;
  }

  async using<T>(token: Secret, work: () => Promise<T>): Promise<T> {
    const key = token.reveal();
    this.#counts.set(key, (this.#counts.get(key) ?? 0) + 1);
    try {
      return await work();
    } finally {
      const left = (this.#counts.get(key) ?? 1) - 1;
      if (left > 0) this.#counts.set(key, left);
      else this.#counts.delete(key);
      this.#revokeIfIdle(token);
    }
  }

  retire(token: Secret): void {
    this.#replaced.add(token.reveal());
    this.#revokeIfIdle(token);
  }

  /** Waits for the revocations that have begun, but not for a long poll that delays one. */
  async settled(): Promise<void> {
    await Promise.all(this.#revoking);
  }

  #revokeIfIdle(token: Secret): void {
    if (this.#counts.has(token.reveal()) || !this.#replaced.delete(token.reveal())) return;
    const revoking = this.#revoke(token).finally(() => this.#revoking.delete(revoking));
    this.#revoking.add(revoking);
  }
}
