import { canonicalJson, hashJson } from "../../core/canonical-json.ts";
import type { Anchor, Append, Entry, EntryOf, Member, Receipt, Topology } from "./log.ts";

export interface Certified {
  readonly receipt: Receipt;
  readonly anchor: Anchor;
}

/** One attempt to collect a receipt from everyone, under one leader term and one roster. */
export interface Round {
  readonly number: number;
  readonly term: number;
  readonly cause: EntryOf<"round">["cause"];
  readonly roster: readonly Member[];
  readonly anchor: Anchor;
  readonly receipts: Map<string, Certified>;
  /** Open for as long as this is the latest round: only a recovery round closes a fault. */
  readonly faults: Map<string, EntryOf<"fault">["cause"]>;
  clearance?: Anchor;
}

/** A lockstep operation, as its appends add up. */
export interface Operation {
  readonly id: string;
  readonly topology: Topology;
  readonly commit: Anchor;
  readonly rounds: Round[];
  head: Anchor;
  end?: EntryOf<"end">;
}

/** What the first append follows. */
export const ORIGIN: Anchor = { sequence: 0, digest: "" };

export function seal(head: Anchor, entry: Entry): Append {
  return chain(head, canonicalJson(entry));
}

export function chain(head: Anchor, entry: string): Append {
  const sequence = head.sequence + 1;
  return { sequence, entry, digest: hashJson({ sequence, previous: head.digest, entry }) };
}

export function anchorOf({ sequence, digest }: Anchor): Anchor {
  return { sequence, digest };
}

export function same(a: unknown, b: unknown): boolean {
  return canonicalJson(a) === canonicalJson(b);
}

export function begin({ operation, topology }: EntryOf<"commit">, anchor: Anchor): Operation {
  return { id: operation, topology, commit: anchor, head: anchor, rounds: [] };
}

/** Adds an entry that the rules allow. In place, so that a replay takes time in proportion to the log. */
export function absorb(operation: Operation, entry: Entry, anchor: Anchor): void {
  const round = operation.rounds.at(-1);
  operation.head = anchor;
  if (entry.kind === "round") {
    const { round: number, term, cause, roster } = entry;
    operation.rounds.push({ number, term, cause, roster, anchor, receipts: new Map(), faults: new Map() });
  } else if (entry.kind === "receipt") round?.receipts.set(entry.receipt.node, { receipt: entry.receipt, anchor });
  else if (entry.kind === "fault") round?.faults.set(entry.node, entry.cause);
  else if (entry.kind === "clearance" && round) round.clearance = anchor;
  else if (entry.kind === "end") operation.end = entry;
}

/** An operation stays `active` through a recovery round: some members may have switched already. */
export function phaseOf({ rounds }: Operation): "committed" | "activating" | "active" {
  if (rounds.some((round) => round.clearance)) return "active";
  return rounds.some((round) => round.receipts.size > 0) ? "activating" : "committed";
}

export function uncertified(round: Round): string[] {
  return round.roster.map(({ node }) => node).filter((node) => !round.receipts.has(node));
}

/** In the roster's order. */
export function receiptAnchors(round: Round): Anchor[] {
  return round.roster.flatMap(({ node }) => round.receipts.get(node)?.anchor ?? []);
}
