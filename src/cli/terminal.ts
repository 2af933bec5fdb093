// What a person at a terminal gets beyond plain lines. Pipes and files get none of it.
import { printable } from "../core/text.ts";

type Stream = Pick<NodeJS.WriteStream, "isTTY" | "columns"> & { write(text: string): unknown };

const COLOURS: Record<number, string> = {
  31: "failed error halted unhealthy remove",
  32: "healthy online applied completed create",
  33: "offline unknown stopped waiting pending paused warn reverting aborted recreate may-recreate",
};
/** A table's cell that holds one word. */
const WORD_CELL = /(?<= {2})[a-z-]+(?= {2}|$)/gm;
const MIN_WRAPPED_WIDTH = 30;
const HANGING_INDENT = 4;

function isLive(stream: Stream): boolean {
  return stream.isTTY === true && process.env.TERM !== "dumb";
}

/** Colours the states in tables. `text` must be printable already. */
export function coloured(text: string, stream: Stream = process.stdout): string {
  if (!isLive(stream) || process.env.NO_COLOR) return text;
  return text.replace(WORD_CELL, (word) => {
    const code = Object.entries(COLOURS).find(([, words]) => words.split(" ").includes(word))?.[0];
    return code ? `\u001b[${code}m${word}\u001b[39m` : word;
  });
}

/** A table's row, whose last cell wraps within its column, or beneath the row where that is too narrow. */
export function fitRow(start: string, last: string, stream: Stream = process.stdout): string {
  const { columns } = stream;
  if (!isLive(stream) || !columns || start.length + last.length <= columns || last === "") return start + last;
  const beside = columns - start.length >= MIN_WRAPPED_WIDTH;
  const indent = beside ? start.length : HANGING_INDENT;
  // A long word, such as a token or an address, stays whole so that it can be copied.
  const lines = last.match(new RegExp(`\\S.{0,${Math.max(0, columns - indent - 1)}}(?=\\s|$)|\\S+`, "g")) ?? [];
  const gap = `\n${" ".repeat(indent)}`;
  return (beside ? start : start.trimEnd() + gap) + lines.join(gap);
}

export interface StatusLine {
  /** If not, `show` does nothing. */
  readonly live: boolean;
  show(text: string): void;
  /** Call it before anything else is written. */
  clear(): void;
}

/** One line that each `show` replaces. It uses no escape sequences. */
export function statusLine(stream: Stream = process.stderr): StatusLine {
  const live = isLive(stream);
  let width = 0;
  const clear = (): void => {
    if (width > 0) stream.write(`\r${" ".repeat(width)}\r`);
    width = 0;
  };
  const show = (text: string): void => {
    if (!live) return;
    clear();
    // A line that wrapped could not be taken back, and a character beyond Latin may be two columns wide.
    const whole = printable(text).replace(/\s+/g, " ");
    const wide = whole.match(/[\u1100-\uffff]/g)?.length ?? 0;
    const room = (stream.columns || 80) - 1;
    const line = whole.slice(0, Math.max(room - wide, room >> 1));
    width = Math.min(room, line.length + wide);
    stream.write(line);
  };
  return { live, show, clear };
}
