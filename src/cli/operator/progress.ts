import { stripVTControlCharacters } from "node:util";
import { someOf } from "../../core/text.ts";
import type { Log } from "../../platform/log.ts";
import type { StatusLine } from "../terminal.ts";
import { brief } from "./format.ts";

// How `--wait` tells of nodes at work, and of their failure, for a change and for a rollout alike.

/** Where one node stands. */
export interface NodeStep {
  readonly node_id: string;
  /** A step or a state, such as `pulling` or `healthy`. */
  readonly word: string;
  readonly detail: string;
}

export interface ProgressDisplay {
  /** Logs a subject's line when it differs from its last. */
  say(subject: string, text: string): void;
  show(nodes: readonly NodeStep[]): void;
  end(): void;
}

/** Above this, nodes are counted, and only trouble gets a line of its own. */
export const FEW_NODES = 10;
/** Into a pipe or a file, a count is logged at most this often. */
const TALLY_EVERY_MS = 5000;
const TROUBLE = ["failed", "waiting"];
const DETAIL_CHARS = 300;
const CAUSE_LINES = 20;

/** On a terminal, the count stays beneath the lines. */
export function progressDisplay(log: Log, line: StatusLine, elapsedMs: () => number): ProgressDisplay {
  const said = new Map<string, string>();
  const troubled = new Set<string>();
  let talliedMs = Number.NEGATIVE_INFINITY;
  let untold: string | undefined;
  const say = (subject: string, text: string): void => {
    if (said.get(subject) === text) return;
    said.set(subject, text);
    line.clear();
    log.info(`${subject}: ${text}`);
  };
  const tell = (): void => {
    if (untold) say("Nodes", untold);
    talliedMs = elapsedMs();
  };
  return {
    say,
    show(nodes) {
      const few = nodes.length <= FEW_NODES;
      for (const { node_id, word, detail } of nodes) {
        if (TROUBLE.includes(word) && detail && troubled.size < FEW_NODES) troubled.add(node_id);
        if (few || (troubled.has(node_id) && TROUBLE.includes(word)))
          say(node_id, detail ? `${word}: ${oneLine(detail)}` : word);
      }
      const counts = tally(nodes.map(({ word }) => word));
      untold = few ? undefined : counts;
      if (line.live) line.show(counts);
      else if (elapsedMs() - talliedMs >= TALLY_EVERY_MS) tell();
    },
    end() {
      line.clear();
      tell();
    },
  };
}

/** Such as `412 healthy, 60 pulling`. */
export function tally(words: readonly string[]): string {
  const counts = new Map<string, number>();
  for (const word of words.toSorted()) counts.set(word, (counts.get(word) ?? 0) + 1);
  return [...counts].map(([word, count]) => `${count} ${word}`).join(", ");
}

function oneLine(text: string, maxChars = DETAIL_CHARS): string {
  return brief(text.replace(/\s+/g, " ").trim(), maxChars);
}

/** A line for each thing that nodes say. Most say the same, and share one. */
export function byNodes(nodes: readonly { node_id: string; detail: string }[], maxChars = 2000): string[] {
  const sayers = new Map<string, string[]>();
  for (const { node_id, detail } of nodes) {
    if (detail && !sayers.get(detail)?.push(node_id)) sayers.set(detail, [node_id]);
  }
  const lines = [...sayers].map(([detail, ids]) => `${someOf(ids)}: ${oneLine(detail, maxChars)}`);
  return lines.length > FEW_NODES ? [...lines.slice(0, FEW_NODES), `and ${lines.length - FEW_NODES} more`] : lines;
}

/** The last lines that a container wrote, less its colours, and marked so that none can pass for a line of tugd's. */
export function quoted(output: string, maxLines = CAUSE_LINES): string {
  const lines = stripVTControlCharacters(output)
    .trimEnd()
    .split(/\r\n|[\n\r\u2028\u2029]/);
  return lines
    .slice(-maxLines)
    .map((line) => `  | ${brief(line, DETAIL_CHARS)}`.trimEnd())
    .join("\n");
}

/** How a failed wait ends. */
export function causeRemedy(nodeId: string, cause: string | null | undefined): string {
  const where = `\`tugd node show ${nodeId}\` has the whole log.`;
  return cause?.trim() ? `${where} The last lines there:\n${quoted(cause)}` : where;
}
