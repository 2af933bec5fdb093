// A version of the agent as the subject of waves. A member's spec is its rollout's package, from its wave on.
import { Failure } from "../../core/failure.ts";
import type { UpgradeStatus } from "../../protocol/checkin.ts";
import type { RolloutNode, WavesRequest } from "../../protocol/rollouts/operator.ts";
import type { Hub } from "../hub.ts";
import { isOnline, seenAt } from "../nodes/presence.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { returnMs } from "./deadlines.ts";
import {
  AGENT,
  amend,
  announce,
  forgetOld,
  insertRollout,
  listNodes,
  newMember,
  noteWave,
  openRollout,
  openRollouts,
  saveMembers,
  settingsOf,
  wakeNodes,
} from "./records.ts";
import { dealWaves, parseWaves } from "./rules/waves.ts";
import type { Subject } from "./subject.ts";
import type { MemberRow, RolloutRow, Upgrade } from "./tables.ts";

interface Start {
  readonly env_id: string;
  readonly actor: string;
  readonly upgrade: Upgrade;
  readonly waves: WavesRequest;
  /** In the order of their waves. `sha` is the build that each is to run, and `prior_sha` the version that it does. */
  readonly members: readonly Pick<MemberRow, "node_id" | "sha" | "prior_sha">[];
}

/** Gives the rollout's id, or null if it would have no member. */
export async function beginAgents(tx: Tx, { env_id, actor, upgrade, waves, members }: Start): Promise<string | null> {
  const sizes = parseWaves(waves.sizes);
  const open = await openRollout(tx.db, env_id, AGENT);
  if (open) {
    const end = open.outcome ? "" : `, or end it with \`tugd rollout abort ${open.id}\``;
    throw new Failure("CONFLICT", `Rollout ${open.id} of ${AGENT} is still under way.`, {
      remedy: `Wait for it with \`tugd rollout status ${open.id} --wait\`${end}.`,
    });
  }
  if (members.length === 0) return null;
  const settings = { upgrade, bake_ms: Math.ceil(waves.bake_s * 1000), max_failures: waves.max_failures };
  const rollout = await insertRollout(tx, { env_id, stack: AGENT, kind: "waves", sha: null, actor }, settings);
  const dealt = dealWaves(sizes, members).map((wave, at) =>
    wave.map((member) => ({ ...newMember(rollout, member.node_id), ...member, wave: at + 1 })),
  );
  await saveMembers(tx, rollout, dealt.flat());
  announce(tx, rollout, { actor, kind: "node.upgrade_ordered", detail: `To ${upgrade.version}.` });
  await noteWave(tx, rollout, await agents.admit(tx, rollout, dealt[0] ?? []));
  await forgetOld(tx, rollout);
  return rollout.id;
}

/** The SHA-256 of each package that a node may yet ask for. */
export async function packagesInUse(db: Db): Promise<Set<string>> {
  const packages = (await openRollouts(db)).flatMap((rollout) => settingsOf(rollout).upgrade?.packages ?? []);
  return new Set(packages.map(({ sha256 }) => sha256));
}

/** What a member's node has last said of this rollout, and when. */
export interface Told extends Omit<UpgradeStatus, "id"> {
  readonly at: number;
}

async function membersOf(hub: Hub, db: Db, { id }: RolloutRow) {
  const rows = await db
    .selectFrom("rollout_members as member")
    .innerJoin("nodes", "nodes.node_id", "member.node_id")
    .leftJoin("presence", "presence.node_id", "member.node_id")
    .selectAll("member")
    .select(["revoked_at", "host", "seen_at", "agent_version"])
    .where("rollout_id", "=", id)
    .execute();
  return rows.map(({ revoked_at, host, seen_at, agent_version, ...member }) => {
    const seenAtMs = seenAt(hub, member.node_id, seen_at);
    const told: Told | undefined = member.upgrade ? JSON.parse(member.upgrade) : undefined;
    const revoked = revoked_at !== null;
    return { member, told, agent_version, revoked, seenAtMs, online: !revoked && isOnline(hub, seenAtMs, host) };
  });
}
type Member = Awaited<ReturnType<typeof membersOf>>[number];

function reasonOf({ code, detail }: Told): string {
  return code ? `${code}: ${detail}` : detail;
}

export const agents: Subject = {
  async observe(hub, tx, rollout) {
    const all = await membersOf(hub, tx.db, rollout);
    const updated = all
      .filter(({ member, revoked }) => member.wave <= rollout.step && !revoked)
      .map(({ member, told, online, seenAtMs }) => {
        const failure = told?.state === "failed" ? reasonOf(told) : undefined;
        const health = failure ? "failed" : told?.state === "succeeded" && online ? "healthy" : "waiting";
        const healedAtMs = Math.min(told?.at ?? 0, tx.now);
        return { node: member.node_id, health, failure, seenAtMs: seenAtMs ?? 0, healedAtMs } as const;
      });
    return { members: all.map(({ member }) => member), updated, frozen: false };
  },

  async admit(tx, _rollout, members) {
    const nodeIds = members.map(({ node_id }) => node_id);
    wakeNodes(tx, nodeIds);
    return nodeIds;
  },

  async complete(_hub, tx, rollout, detail) {
    await amend(tx, rollout, { outcome: "completed", detail, ended_at: tx.now, paused_at: null });
    announce(tx, rollout, { actor: "hub", kind: "rollout.completed", detail });
  },

  // Nobody is sent back. A node that fails goes back by itself, and the hub has no power to make one older.
  async stop(hub, tx, rollout, { outcome, actor, reason: detail }) {
    await amend(tx, rollout, { outcome, detail, paused_at: null, deadline_at: tx.now + returnMs(rollout) });
    wakeNodes(
      tx,
      (await membersOf(hub, tx.db, rollout)).map(({ member }) => member.node_id),
    );
    announce(tx, rollout, { actor, kind: `rollout.${outcome}`, level: actor === "hub" ? "error" : undefined, detail });
    await agents.settle(hub, tx, rollout);
  },

  async settle(hub, tx, rollout) {
    const all = await membersOf(hub, tx.db, rollout);
    const having = (state: Told["state"]): string[] =>
      all.flatMap(({ member, told, revoked }) => (told?.state === state && !revoked ? member.node_id : []));
    const [onTrial, upgraded] = [having("on_trial"), having("succeeded")];
    if (onTrial.length > 0 && tx.now < (rollout.deadline_at ?? 0)) return;
    const notes = [
      upgraded.length > 0 &&
        `${settingsOf(rollout).upgrade?.version} passed its trial, and stays, on ${listNodes(upgraded)}.`,
      onTrial.length > 0 && `Not heard from since their trial began: ${listNodes(onTrial)}.`,
    ].filter(Boolean);
    const ending = notes.join(" ") || "No node was upgraded.";
    await amend(tx, rollout, { detail: `${rollout.detail} ${ending}`, ended_at: tx.now, deadline_at: null });
  },
};

export async function agentNodes(hub: Hub, rollout: RolloutRow): Promise<RolloutNode[]> {
  return (await membersOf(hub, hub.db, rollout)).map((seen) => {
    const { node_id, wave, prior_sha } = seen.member;
    const [state, detail = ""] = standingOf(rollout, seen);
    return {
      node_id,
      wave,
      witness: false,
      state,
      detail,
      online: seen.online,
      prior_sha,
      version: seen.agent_version,
    };
  });
}

function standingOf({ outcome, step }: RolloutRow, seen: Member): [RolloutNode["state"], string?] {
  const { member, told, online, revoked } = seen;
  if (told?.state === "failed") return ["failed", reasonOf(told)];
  if (told?.state === "succeeded" && (online || outcome)) return ["healthy"];
  if (revoked) return ["unchanged", "revoked"];
  if (outcome && told?.state !== "on_trial") return ["unchanged"];
  if (member.wave > step) return ["queued", online ? "" : "offline"];
  if (!online && told?.state !== "on_trial") return ["waiting", "offline"];
  if (!told) return ["waiting", "has not reported yet"];
  return ["waiting", told.detail || told.state.replace("_", " ")];
}
