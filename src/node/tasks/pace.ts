// A page cannot stop reading a WebSocket, so it says what it has drawn, and the command waits for that as for a terminal.

/** Little enough that Ctrl-C in a flood shows at once. */
const MOST_UNDRAWN_BYTES = 128 * 1024;

export class Pace {
  #undrawn = 0;
  #isDeaf = false;
  #wake: (() => void) | undefined;

  /** Resolves when there is room for more. */
  async sent(bytes: number): Promise<void> {
    this.#undrawn += bytes;
    while (this.#undrawn > MOST_UNDRAWN_BYTES && !this.#isDeaf)
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
  }

  drawn(bytes: number): void {
    this.#undrawn -= bytes;
    this.#wake?.();
  }

  /** While the caller's messages are not being read, none can make room, so nothing waits. */
  deaf(isDeaf: boolean): void {
    this.#isDeaf = isDeaf;
    this.#wake?.();
  }
}
