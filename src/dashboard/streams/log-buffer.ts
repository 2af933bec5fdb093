// The last lines of several nodes' logs, in time order and within a bound.
import type { LogLine } from "../../protocol/tasks.ts";

export const MOST_KEPT = { lines: 5000, chars: 2_000_000 };

export interface Line extends LogLine {
  /** Counts the lines as they come. */
  readonly id: number;
  readonly node: string;
}

export class LogBuffer {
  /** How many have come, and how many of them have made room. */
  seen = 0;
  dropped = 0;
  #lines: Line[] = [];
  #chars = 0;

  add(node: string, lines: readonly LogLine[]): void {
    for (const line of lines) {
      this.#lines.push({ ...line, node, id: ++this.seen });
      this.#chars += line.text.length;
    }
    // A tab that is hidden or paused reads nothing, and must not grow.
    if (this.#lines.length > 2 * MOST_KEPT.lines || this.#chars > 2 * MOST_KEPT.chars) this.#trim();
  }

  read(): Line[] {
    this.#trim();
    return [...this.#lines];
  }

  #trim(): void {
    const lines = this.#lines.sort((a, b) => (a.at < b.at ? -1 : Number(a.at > b.at)));
    let first = 0;
    while (lines.length - first > MOST_KEPT.lines || this.#chars > MOST_KEPT.chars)
      this.#chars -= lines[first++]?.text.length ?? 0;
    lines.splice(0, first);
    this.dropped += first;
  }
}
