import type { Anchor, Receipt } from "./log.ts";
import type { NodeReceipts } from "./member.ts";
import { anchorOf, same } from "./operation.ts";

/** What each verdict means, and whether it shows that one of the two records is wrong. */
export const VERDICTS = {
  matches: { wrong: false, meaning: "the hub has the same" },
  uncertified: { wrong: false, meaning: "written, but never accepted by the hub" },
  expired: { wrong: false, meaning: "the hub no longer keeps this rollout" },
  unchecked: { wrong: false, meaning: "the hub could not be asked" },
  differs: { wrong: true, meaning: "the hub's record differs" },
  missing_on_hub: { wrong: true, meaning: "the hub accepted it, and no longer has it" },
  missing_on_node: { wrong: true, meaning: "the hub has it, and this node does not" },
} as const;

export interface Compared {
  readonly receipt: Receipt;
  readonly sequence: number | null;
  readonly verdict: keyof typeof VERDICTS;
}

interface Own {
  readonly receipt: Receipt;
  readonly anchor: Anchor | null;
}

const keyOf = ({ operation, round, runtime_id }: Receipt): string => `${operation} ${round} ${runtime_id}`;

/** Sets a node's receipts beside the hub's. The node's copy of each anchor shows even a log that was rewritten whole. */
export function compareReceipts(own: readonly Own[], hub: NodeReceipts | undefined): Compared[] {
  const theirs = new Map(hub?.receipts.map((certified) => [keyOf(certified.receipt), certified]));
  const verdictOf = ({ receipt, anchor }: Own): Compared["verdict"] => {
    const certified = theirs.get(keyOf(receipt));
    if (!hub) return "unchecked";
    if (certified) {
      return same(certified.receipt, receipt) && (!anchor || same(anchor, anchorOf(certified))) ? "matches" : "differs";
    }
    if (!anchor) return "uncertified";
    return hub.operations.includes(receipt.operation) ? "missing_on_hub" : "expired";
  };
  const ownKeys = new Set(own.map(({ receipt }) => keyOf(receipt)));
  return [
    ...own.map((mine) => ({
      receipt: mine.receipt,
      sequence: mine.anchor?.sequence ?? null,
      verdict: verdictOf(mine),
    })),
    ...[...theirs.values()]
      .filter(({ receipt }) => !ownKeys.has(keyOf(receipt)))
      .map(({ receipt, sequence }): Compared => ({ receipt, sequence, verdict: "missing_on_node" })),
  ];
}
