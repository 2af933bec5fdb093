import type { Anchor, Entry, EntryOf, Receipt } from "../../../protocol/rollouts/log.ts";
import { type Operation, type Round, receiptAnchors, same } from "../../../protocol/rollouts/operation.ts";
import { faultsOf, objection } from "./rules.ts";

/** What holds at the moment of a decision. */
export interface Present {
  readonly term: number;
  /** As in the topology: it changes only with a save that concerns this stack. */
  readonly placement: string | null;
  /** The boot in which each enrolled member last checked in. */
  readonly boots: ReadonlyMap<string, string>;
}

/** What the leader must know besides, to give clearance. */
export interface Readiness {
  /** Members that are online, each with the log's sequence at the time when it last certified. */
  readonly heard: ReadonlyMap<string, number>;
  /** Other work on the stack, in words. */
  readonly competing: readonly string[];
}

export type Decision =
  | { readonly kind: "append"; readonly entry: Entry }
  /** The log says so already. */
  | { readonly kind: "recorded"; readonly anchor: Anchor }
  | { readonly kind: "fenced"; readonly reason: string };

const fenced = (reason: string): Decision => ({ kind: "fenced", reason });

function propose(operation: Operation, entry: Entry, otherObjection?: string): Decision {
  const reason = objection(operation, entry) ?? otherObjection;
  return reason ? fenced(reason) : { kind: "append", entry };
}

/** A member offers its receipt. */
export function certify(operation: Operation, receipt: Receipt, present: Present): Decision {
  const round = operation.rounds[receipt.round - 1];
  if (!round) return fenced(`there is no round ${receipt.round}`);
  const earlier = round.receipts.get(receipt.node);
  if (earlier && same(earlier.receipt, receipt)) return { kind: "recorded", anchor: earlier.anchor };
  if (round !== operation.rounds.at(-1)) return fenced(`round ${round.number} has been replaced`);
  const entry: Entry = { kind: "receipt", term: present.term, round: round.anchor, receipt };
  return propose(operation, entry, drift(operation, round, present));
}

/** A member asks, just before it promotes, whether this very receipt is cleared. It never appends. */
export function confirm(operation: Operation, receipt: Receipt, present: Present): Decision {
  const round = operation.rounds.at(-1);
  if (operation.end) return fenced("the operation has ended");
  if (round?.number !== receipt.round) return fenced(`round ${receipt.round} is not the present round`);
  if (!round.clearance) return fenced(`round ${round.number} has no clearance`);
  if (!same(round.receipts.get(receipt.node)?.receipt, receipt)) {
    return fenced(`this runtime of ${receipt.node} is not in the cleared round`);
  }
  const reason = faultsOf(round) ?? drift(operation, round, present);
  return reason ? fenced(reason) : { kind: "recorded", anchor: round.clearance };
}

/** A member says that it no longer holds what it certified. Naming the runtime makes a late copy harmless. */
export function declareLoss(operation: Operation, loss: Pick<Receipt, "node" | "runtime_id">): Decision {
  const round = operation.rounds.at(-1);
  const counted = round?.receipts.get(loss.node)?.receipt.runtime_id === loss.runtime_id;
  if (!round || !counted || round.faults.has(loss.node)) return { kind: "recorded", anchor: operation.head };
  return propose(operation, { kind: "fault", round: round.anchor, node: loss.node, cause: "release_lost" });
}

/** The leader's next append, or why there is none. `term` is the one that it believes it holds. */
export function lead(operation: Operation, term: number, present: Present, readiness: Readiness): Decision {
  const round = operation.rounds.at(-1);
  if (term !== present.term) return fenced(`leader term ${term} is stale`);
  if (!round) return propose(operation, nextRound(operation, "commit", present));
  const unnoticed = rebooted(round, present).find((node) => !round.faults.has(node));
  if (unnoticed) return propose(operation, { kind: "fault", round: round.anchor, node: unnoticed, cause: "reboot" });
  if (round.faults.size > 0) return propose(operation, nextRound(operation, "recovery", present));
  if (round.clearance) return { kind: "recorded", anchor: round.clearance };
  if (round.term !== term) return propose(operation, nextRound(operation, "leader", present));
  const entry: Entry = { kind: "clearance", term, round: round.anchor, receipts: receiptAnchors(round) };
  return propose(operation, entry, drift(operation, round, present) ?? unready(round, readiness));
}

/** Why the committed topology can never be installed any more, if that is so. */
export function outdated({ topology }: Operation, present: Present): string | undefined {
  if (present.placement !== topology.placement) return `the plan has changed the placement of ${topology.stack}`;
  const gone = topology.roster.filter(({ node }) => !present.boots.has(node)).map(({ node }) => node);
  return gone.length > 0 ? `the roster has lost ${gone.join(", ")}` : undefined;
}

/** Members that have not shown, since the roster became complete, that they are alive and still hold the release. */
function silent(round: Round, heard: Readiness["heard"]): string[] {
  const completedAt = Math.max(...receiptAnchors(round).map(({ sequence }) => sequence));
  return round.roster.map(({ node }) => node).filter((node) => (heard.get(node) ?? 0) < completedAt);
}

function unready(round: Round, { heard, competing }: Readiness): string | undefined {
  const unheard = silent(round, heard);
  if (competing.length > 0) return competing.join("; ");
  return unheard.length > 0 ? `there is no fresh sign of life from ${unheard.join(", ")}` : undefined;
}

function rebooted(round: Round, { boots }: Present): string[] {
  return round.roster.filter(({ node, boot_id }) => (boots.get(node) ?? boot_id) !== boot_id).map(({ node }) => node);
}

function drift(operation: Operation, round: Round, present: Present): string | undefined {
  const [node] = rebooted(round, present);
  return outdated(operation, present) ?? (node && `${node} has rebooted`);
}

export function nextRound(operation: Operation, cause: Round["cause"], { term, boots }: Present): EntryOf<"round"> {
  const { topology, rounds, commit } = operation;
  const roster = (rounds.at(-1)?.roster ?? topology.roster).map((member) =>
    cause === "recovery" ? { ...member, boot_id: boots.get(member.node) ?? member.boot_id } : member,
  );
  return {
    kind: "round",
    round: rounds.length + 1,
    term,
    cause,
    roster,
    plan_revision: topology.plan_revision,
    commit,
  };
}
