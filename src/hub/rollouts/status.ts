import { hashJson } from "../../core/canonical-json.ts";
import type { Round } from "../../protocol/rollouts/operation.ts";
import type { RolloutNode, RolloutStatus, RolloutSummary, RoundStatus } from "../../protocol/rollouts/operator.ts";
import type { Wait } from "../../protocol/rules.ts";
import type { Hub } from "../hub.ts";
import { hasEnded } from "../status/status.ts";
import { isAtGates, waitJudge } from "../waits.ts";
import { agentNodes } from "./agents.ts";
import { readLog } from "./log.ts";
import { doubtAbout, isDiverted, type Observed, observe } from "./observe.ts";
import { AGENT, settingsOf } from "./records.ts";
import { isBack } from "./stop.ts";
import type { RolloutRow } from "./tables.ts";

const iso = (ms: number | null): string | null => (ms === null ? null : new Date(ms).toISOString());

export function summaryOf(rollout: RolloutRow): RolloutSummary {
  const { id, env_id, stack, kind, sha, detail, actor, outcome, ended_at, paused_at } = rollout;
  const { commit, upgrade } = settingsOf(rollout);
  const moving = paused_at === null ? rollout.phase : "paused";
  return {
    ...{ id, env_id, stack, kind, sha },
    commit,
    version: upgrade?.version,
    state: outcome ? (ended_at === null ? "reverting" : outcome) : moving,
    detail,
    actor,
    created_at: new Date(rollout.created_at).toISOString(),
    deadline_at: paused_at === null ? iso(rollout.deadline_at) : null,
    paused_at: iso(paused_at) ?? undefined,
    ended_at: iso(ended_at),
  };
}

export async function statusOf(hub: Hub, rollout: RolloutRow): Promise<RolloutStatus> {
  const nodes = await (rollout.stack === AGENT ? agentNodes : stackNodes)(hub, rollout);
  nodes.sort((a, b) => (a.wave ?? 0) - (b.wave ?? 0) || a.node_id.localeCompare(b.node_id, "en"));
  const log = rollout.kind === "lockstep" ? await readLog(hub.db, rollout.id) : undefined;
  const { since, outcome, step } = rollout;
  const waves = {
    begun: step,
    count: nodes.reduce((last, { wave }) => Math.max(last, wave ?? 0), step),
    baked_at: iso(since === null || outcome ? null : since + (settingsOf(rollout).bake_ms ?? 0)),
  };
  const status = {
    ...summaryOf(rollout),
    waves: rollout.kind === "waves" ? waves : null,
    rounds: log?.ok ? log.operation.rounds.map(roundStatus) : [],
    nodes,
  };
  return { ...status, cursor: hashJson(status).slice(0, 16) };
}

async function stackNodes(hub: Hub, rollout: RolloutRow): Promise<RolloutNode[]> {
  const { outcome } = rollout;
  const members = await observe(hub, hub.db, rollout);
  const waits = outcome ? undefined : await nodeWaits(hub, rollout, members);
  return members.map((seen): RolloutNode => {
    const { node_id, wave, witness, prior_sha } = seen.member;
    const [state, detail = ""] = outcome ? afterwards(rollout, seen) : meanwhile(rollout, seen, waits?.get(node_id));
    return { node_id, wave: wave || null, witness: witness === 1, state, detail, online: seen.online, prior_sha };
  });
}

type Standing = [state: RolloutNode["state"], detail?: string | undefined];

/** By node. An agent that knows no waits cannot tell of them itself. */
async function nodeWaits(
  hub: Hub,
  { env_id: envId, stack }: RolloutRow,
  members: readonly Observed[],
): Promise<Map<string, Wait | undefined>> {
  const judge = waitJudge(hub, hub.db);
  const waits = new Map<string, Wait | undefined>();
  for (const { member, spec, status, host } of members) {
    if (!spec || member.generation === null || !isAtGates(spec, status)) continue;
    const [nodeId, terms, { timezone }] = [member.node_id, JSON.parse(spec.terms), JSON.parse(host ?? "{}")];
    waits.set(
      nodeId,
      await judge({ envId, stack, nodeId, timezone, generation: spec.generation, givenAt: spec.assigned_at, terms }),
    );
  }
  return waits;
}

function meanwhile(rollout: RolloutRow, seen: Observed, wait: Wait | undefined): Standing {
  const { member, failure, online } = seen;
  if (seen.revoked) return ["unchanged", "revoked"];
  if (isDiverted(seen)) return ["unchanged", "other work has given it new orders"];
  if (member.wave > rollout.step) return ["queued", online ? "" : "offline"];
  if (member.generation === null && !member.witness) return ["unchanged", "it no longer runs the stack"];
  if (failure && !member.runtime_id) return ["failed", failure.detail];
  const doubt = doubtAbout(seen);
  if (!doubt && !member.witness) return ["healthy", notesOf(seen)];
  if (member.runtime_id && online) return ["certified", `round ${rollout.step}`];
  return ["waiting", (online && wait?.detail) || doubt];
}

/** Once a rollout has ended, later changes to the stack must not rewrite its story. */
function afterwards(rollout: RolloutRow, seen: Observed): Standing {
  const { member, failure, spec, attempt } = seen;
  if (member.witness) return [member.runtime_id ? "certified" : "unchanged"];
  const mended = rollout.kind === "lockstep" && rollout.outcome === "completed";
  if (failure && !mended) return ["failed", failure.detail];
  if (rollout.outcome === "completed") return member.generation === null ? ["unchanged"] : ["healthy", notesOf(seen)];
  if (member.return_generation === null) return ["unchanged"];
  if (spec?.generation !== member.return_generation) return ["returned", "it has had new orders since"];
  if (!hasEnded(attempt) && seen.status?.released)
    return ["returning", "released by the node; it goes back if adopted again"];
  if (!hasEnded(attempt)) return ["returning", seen.online ? "" : "offline; it goes back on contact"];
  return isBack(seen) ? ["returned"] : ["failed", `while going back: ${attempt?.detail}`];
}

function notesOf({ member, status: { notes } }: Observed): string | undefined {
  return notes?.generation === member.generation ? notes.text : undefined;
}

function roundStatus({ number, term, cause, roster, receipts, faults, clearance }: Round): RoundStatus {
  return {
    round: number,
    term,
    cause,
    roster: [...roster],
    receipts: [...receipts.values()].map(({ receipt, anchor }) => ({ ...anchor, receipt })),
    faults: [...faults].map(([node, fault]) => ({ node, cause: fault })),
    clearance: clearance?.sequence ?? null,
  };
}
