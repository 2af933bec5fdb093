import { formatAge } from "../../core/duration.ts";
import { shortSha } from "../../core/text.ts";
import { commitLine, shortCommit } from "../../protocol/commit-text.ts";
import type { NodeStackView } from "../../protocol/fleet.ts";
import type {
  Audit,
  RolloutNode,
  RolloutStatus,
  RolloutSummary,
  RoundStatus,
} from "../../protocol/rollouts/operator.ts";
import { table } from "../command.ts";
import { brief, shaCell } from "../operator/format.ts";
import { FEW_NODES, tally } from "../operator/progress.ts";

const DETAIL_CHARS = 100;
const TROUBLE = ["failed", "returning", "waiting"];

function releaseOf({ sha, commit, version }: RolloutSummary): string {
  if (version) return `tugd ${version}`;
  return sha ? `${shortSha(sha)}${commit ? ` (commit ${shortCommit(commit)})` : ""}` : "refresh";
}

export function showList(rollouts: readonly RolloutSummary[], nowMs: number): string {
  if (rollouts.length === 0) return "There are no rollouts. Start one with `tugd publish --waves` or `--lockstep`.";
  const rows = rollouts.map((rollout) => {
    const { id, env_id, stack, kind, state, created_at, detail } = rollout;
    return [
      id,
      env_id,
      stack,
      kind,
      releaseOf(rollout),
      state,
      formatAge(nowMs - Date.parse(created_at)),
      brief(detail, DETAIL_CHARS),
    ];
  });
  return table(["ID", "ENV", "STACK", "KIND", "RELEASE", "STATE", "AGE", "DETAIL"], rows);
}

/** `running` is missing where it is not known. */
export interface ShownRollout extends RolloutStatus {
  readonly nodes: (RolloutNode & { readonly running?: NodeStackView["running"] })[];
}

/** With `troubleOnly`, many nodes are counted, and only the first that failed or are on their way get a row. */
export function showStatus(status: ShownRollout, nowMs: number, { troubleOnly = false } = {}): string {
  const counted = troubleOnly && status.nodes.length > FEW_NODES;
  const troubled = TROUBLE.flatMap((word) => status.nodes.filter((node) => node.state === word));
  const { id, stack, env_id, kind, state, waves, deadline_at } = status;
  const left = (at: string): string => formatAge(Date.parse(at) - nowMs);
  const heading = [
    `Rollout ${id} (${kind}) of ${stack} in ${env_id}, ${releaseOf(status)}: ${state}`,
    status.commit && `Commit ${commitLine(status.commit)}.`,
    status.detail,
    waves && `Wave ${waves.begun} of ${waves.count}${waves.baked_at ? `, baked in ${left(waves.baked_at)}` : ""}.`,
    deadline_at && `Its deadline is in ${left(deadline_at)}.`,
    ...status.rounds.map(showRound),
    counted && `Nodes: ${tally(status.nodes.map((node) => node.state))}.`,
  ];
  const rows = (counted ? troubled.slice(0, FEW_NODES) : status.nodes).map((node) => [
    node.node_id,
    String(node.wave ?? (node.witness ? "witness" : "member")),
    node.state,
    ...(status.version
      ? [node.prior_sha ?? "-", node.version ?? "-"]
      : [shaCell(node.prior_sha), shaCell(node.running?.sha ?? null), node.running?.health ?? "-"]),
    brief(node.detail, DETAIL_CHARS),
  ]);
  const header = [
    "NODE",
    waves ? "WAVE" : "ROLE",
    "STATE",
    "PRIOR",
    "RUNNING",
    ...(status.version ? [] : ["HEALTH"]),
    "DETAIL",
  ];
  return heading.filter(Boolean).join("\n") + (rows.length > 0 ? `\n\n${table(header, rows)}` : "");
}

function showRound({ round, term, cause, roster, receipts, faults, clearance }: RoundStatus): string {
  const facts = [
    `${receipts.length} of ${roster.length} receipts`,
    clearance === null ? "no clearance" : `cleared at sequence ${clearance}`,
    ...faults.map((fault) => `fault on ${fault.node} (${fault.cause})`),
  ];
  return `Round ${round} (${cause}, term ${term}): ${facts.join(", ")}.`;
}

export function showAudit({ id, ok, appends }: Audit): string {
  const rows = appends.map(({ sequence, digest, kind, detail }) => [String(sequence), shortSha(digest), kind, detail]);
  const verdict = ok ? `\n\nRollout ${id} is sound: all ${appends.length} appends match their anchors.` : "";
  return table(["SEQ", "DIGEST", "KIND", "DETAIL"], rows) + verdict;
}
