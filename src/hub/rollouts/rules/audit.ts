import { attempt } from "../../../core/attempt.ts";
import { type Anchor, type Append, type Entry, entrySchema } from "../../../protocol/rollouts/log.ts";
import { absorb, anchorOf, begin, chain, type Operation, ORIGIN, same } from "../../../protocol/rollouts/operation.ts";
import { objection } from "./rules.ts";

export type Replay =
  | { readonly ok: true; readonly operation: Operation; readonly entries: readonly Entry[] }
  | { readonly ok: false; readonly problem: string; readonly entries: readonly Entry[] };

/**
 * Rebuilds an operation from its appends, trusting none of them. `head` is kept apart from the log, so that a
 * missing last append is noticed too. `entries` are those that passed.
 */
export function replay(id: string, appends: readonly Append[], head: Anchor): Replay {
  const entries: Entry[] = [];
  const broken = (problem: string): Replay => ({ ok: false, problem, entries });
  let operation: Operation | undefined;
  for (const append of appends) {
    const expected = chain(operation?.head ?? ORIGIN, append.entry);
    if (append.sequence !== expected.sequence) return broken(`append ${expected.sequence} is missing`);
    const entry = append.digest === expected.digest ? parseEntry(append.entry) : undefined;
    if (!entry) return broken(`append ${append.sequence} was altered`);
    if (operation) {
      const reason = objection(operation, entry);
      if (reason) return broken(`append ${append.sequence} (${entry.kind}) is not valid: ${reason}`);
      absorb(operation, entry, anchorOf(append));
    } else if (entry.kind === "commit" && entry.operation === id) operation = begin(entry, anchorOf(append));
    else return broken(`append 1 is not the commit of ${id}`);
    entries.push(entry);
  }
  if (!operation || appends.length < head.sequence) return broken(`append ${appends.length + 1} is missing`);
  if (!same(operation.head, anchorOf(head))) return broken(`append ${appends.length} is not the recorded head`);
  return { ok: true, operation, entries };
}

function parseEntry(text: string): Entry | undefined {
  return attempt(() => entrySchema.parse(JSON.parse(text)));
}
