import {
  type Entry,
  type EntryOf,
  INSTALLATION_PROTOCOL_VERSION,
  type Member,
  type Receipt,
} from "../../../protocol/rollouts/log.ts";
import { type Operation, type Round, receiptAnchors, same, uncertified } from "../../../protocol/rollouts/operation.ts";
import { FAULTS } from "./describe.ts";

/** Why `entry` may not come next in the log, if it may not. The authority and the audit share these rules. */
export function objection(operation: Operation, entry: Entry): string | undefined {
  const round = operation.rounds.at(-1);
  if (operation.end) return "the operation has ended";
  if (entry.kind === "commit") return "the topology is already committed";
  if (entry.kind === "round") return roundObjection(operation, entry, round);
  if (entry.kind === "end") return entry.completed && !round?.clearance ? "it completes uncleared" : undefined;
  if (!round || !same(entry.round, round.anchor)) return "it does not match the anchor of the present round";
  if (entry.kind === "fault") {
    return round.roster.some(({ node }) => node === entry.node) ? undefined : `${entry.node} is not in the roster`;
  }
  if (entry.term !== round.term) return `round ${round.number} belongs to leader term ${round.term}, not ${entry.term}`;
  return entry.kind === "receipt"
    ? receiptObjection(operation, round, entry.receipt)
    : clearanceObjection(round, entry);
}

export function faultsOf(round: Round): string | undefined {
  return [...round.faults].map(([node, cause]) => `${node} ${FAULTS[cause]}`).join(", ") || undefined;
}

function roundObjection(operation: Operation, entry: EntryOf<"round">, last: Round | undefined): string | undefined {
  const { topology } = operation;
  const members = (roster: readonly Member[]): unknown => roster.map(({ node, witness }) => [node, witness]);
  if (!same(entry.commit, operation.commit)) return "it does not match the anchor of the commit";
  if (entry.round !== operation.rounds.length + 1) return `round ${entry.round} is out of turn`;
  if (entry.plan_revision !== topology.plan_revision) return "its plan revision is not the topology's";
  if (!same(members(entry.roster), members(topology.roster))) return "its members are not the topology's";
  if (last && entry.term < last.term) return `leader term ${entry.term} is stale`;
  const due = !last ? "commit" : last.faults.size > 0 ? "recovery" : "leader";
  if (entry.cause !== due) return `its cause is ${entry.cause}, not ${due}`;
  if (due === "recovery") return undefined;
  if (!same(entry.roster, last?.roster ?? topology.roster)) return "only a recovery round may change a boot id";
  if (last?.clearance) return "a change of leader does not withdraw a clearance";
  return entry.term === last?.term ? "the leader has not changed" : undefined;
}

function receiptObjection({ id, topology }: Operation, round: Round, receipt: Receipt): string | undefined {
  const { node } = receipt;
  const member = round.roster.find((candidate) => candidate.node === node);
  if (receipt.protocol_version !== INSTALLATION_PROTOCOL_VERSION) {
    return `${node} speaks installation protocol ${receipt.protocol_version}, not ${INSTALLATION_PROTOCOL_VERSION}`;
  }
  if (receipt.operation !== id) return "the receipt is for another operation";
  if (receipt.round !== round.number) return `the present round is ${round.number}, not ${receipt.round}`;
  if (!member) return `${node} is not in the roster`;
  if (receipt.boot_id !== member.boot_id) return `the roster has another boot of ${node}`;
  if (receipt.sha !== topology.sha) return "the receipt is for another sha";
  if (receipt.plan_revision !== topology.plan_revision) {
    return `the topology has plan revision ${topology.plan_revision}, not ${receipt.plan_revision}`;
  }
  if (round.receipts.has(node)) return `another runtime has certified for ${node} in round ${round.number}`;
  return faultsOf(round);
}

function clearanceObjection(round: Round, entry: EntryOf<"clearance">): string | undefined {
  const missing = uncertified(round);
  if (round.clearance) return `round ${round.number} is already cleared`;
  if (round.faults.size > 0) return faultsOf(round);
  if (missing.length > 0) return `there is no receipt from ${missing.join(", ")}`;
  return same(entry.receipts, receiptAnchors(round)) ? undefined : "it does not match the anchors of the receipts";
}
