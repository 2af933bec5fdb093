import { formatAge } from "../../core/duration.ts";
import { shortSha } from "../../core/text.ts";
import type { Audit, RolloutStatus, RolloutSummary, RoundStatus } from "../../protocol/rollouts/operator.ts";
import { table } from "../command.ts";
import { brief } from "../operator/format.ts";

const DETAIL_CHARS = 100;

function releaseOf({ sha }: RolloutSummary): string {
  return sha ? shortSha(sha) : "refresh";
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

export function showStatus(status: RolloutStatus, nowMs: number): string {
  const { id, stack, env_id, kind, state, waves, deadline_at } = status;
  const left = (at: string): string => formatAge(Date.parse(at) - nowMs);
  const heading = [
    `Rollout ${id} (${kind}) of ${stack} in ${env_id}, ${releaseOf(status)}: ${state}`,
    status.detail,
    waves && `Wave ${waves.begun} of ${waves.count}${waves.baked_at ? `, baked in ${left(waves.baked_at)}` : ""}.`,
    deadline_at && `Its deadline is in ${left(deadline_at)}.`,
    ...status.rounds.map(showRound),
  ];
  const rows = status.nodes.map((node) => [
    node.node_id,
    String(node.wave ?? (node.witness ? "witness" : "member")),
    node.state,
    node.prior_sha ? shortSha(node.prior_sha) : "-",
    brief(node.detail, DETAIL_CHARS),
  ]);
  return `${heading.filter(Boolean).join("\n")}\n\n${table(["NODE", waves ? "WAVE" : "ROLE", "STATE", "PRIOR", "DETAIL"], rows)}`;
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
