import { CLOCK_SLACK_MS } from "../../platform/clock.ts";
import type { Hub } from "../hub.ts";
import { isOnline, seenAt } from "../nodes/presence.ts";
import { specRowsIn } from "../reconcile/stack.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { sentence } from "../status/record-status.ts";
import { type AttemptRecord, attemptAt, readStatus, runsSpec, type StatusRecord } from "../status/status.ts";
import type { Db } from "../store/transaction.ts";
import type { MemberRow, RolloutRow } from "./tables.ts";

/** A member, with all that the hub has heard from its node about the stack. */
export interface Observed {
  readonly member: MemberRow;
  readonly revoked: boolean;
  readonly online: boolean;
  readonly host: NodeRow["host"];
  readonly seenAtMs: number;
  /** When the release was last repaired, restarted or not healthy, or 0. */
  readonly healedAtMs: number;
  readonly status: StatusRecord;
  readonly spec: Awaited<ReturnType<typeof specRowsIn>>[number] | undefined;
  /** How `spec` went, or is going. */
  readonly attempt: AttemptRecord | undefined;
  /** The last failure of what the rollout gave it, in the deploy or later. A recovery does not undo it. */
  readonly failure: Setback | undefined;
}

interface Setback {
  readonly code: string | null;
  readonly detail: string;
  readonly atMs: number;
  /** It came after the deploy had succeeded, and not in an earlier try. */
  readonly isLate: boolean;
}

export async function observe(hub: Hub, db: Db, rollout: RolloutRow): Promise<Observed[]> {
  const { id, env_id, stack } = rollout;
  const rows = await db
    .selectFrom("rollout_members as member")
    .innerJoin("nodes", "nodes.node_id", "member.node_id")
    .leftJoin("presence", "presence.node_id", "member.node_id")
    .leftJoin("node_stacks as seen", (join) =>
      join.onRef("seen.node_id", "=", "member.node_id").on("seen.stack", "=", stack),
    )
    .selectAll("member")
    .select(["revoked_at", "host", "seen_at", "status"])
    .where("rollout_id", "=", id)
    .execute();
  const specs = new Map((await specRowsIn(db, env_id, stack)).map((row) => [row.node_id, row]));
  const failures = await failuresOf(db, rollout);
  return rows.map(({ revoked_at, host, seen_at, status: stored, ...member }) => {
    const spec = specs.get(member.node_id);
    const seenAtMs = seenAt(hub, member.node_id, seen_at);
    const status = readStatus(stored);
    const steadySince = status.running?.steady_since ?? 0;
    return {
      member,
      host,
      revoked: revoked_at !== null,
      online: revoked_at === null && isOnline(hub, seenAtMs, host),
      seenAtMs: seenAtMs ?? 0,
      // One that a wrong clock dated would keep the bake from ending.
      healedAtMs: steadySince <= hub.clock.now() + CLOCK_SLACK_MS ? steadySince : 0,
      status,
      spec,
      attempt: spec && attemptAt(spec, status),
      failure: failures.get(member.node_id)?.findLast(({ generation }) => isRollouts(member, generation)),
    };
  });
}

/** Not only the generation that the rollout gave: a change of `vars` gives the same bundle a later one. */
function isRollouts(member: MemberRow, generation: number): boolean {
  if (member.generation === null) return false;
  return generation >= member.generation && generation < (member.return_generation ?? Number.POSITIVE_INFINITY);
}

type Failed = Setback & { readonly generation: number };

/** By node, those from the rollout's first generation until its end. */
async function failuresOf(db: Db, { env_id, stack, generation, ended_at }: RolloutRow): Promise<Map<string, Failed[]>> {
  const rows = await db
    .selectFrom("outcomes")
    .select(["node_id", "generation", "failed_at", "code", "detail", "failed", "ended_at as settled_at"])
    .where((eb) => eb.and({ env_id, stack }))
    .where("generation", ">=", generation)
    .where("failed_at", "<=", ended_at ?? Number.MAX_SAFE_INTEGER)
    .orderBy("generation")
    .execute();
  const byNode = new Map<string, Failed[]>();
  for (const { node_id, failed_at, detail, failed, settled_at, ...row } of rows) {
    const atMs = failed_at ?? 0;
    // A crash loop is late also by a clock that was set back in between.
    const isLate = !failed && (atMs >= (settled_at ?? 0) || row.code === "CRASH_LOOP");
    byNode.set(node_id, [...(byNode.get(node_id) ?? []), { ...row, detail: detail ?? "", atMs, isLate }]);
  }
  return byNode;
}

/** Whether something else, such as a move, has since told the node to run another thing. */
export function isDiverted({ member, spec }: Observed): boolean {
  return member.generation !== null && spec?.sha !== member.sha;
}

/** Whether the node has been given the rollout's release, and has had no other orders since. */
export function isReached(seen: Observed): boolean {
  return seen.member.generation !== null && !isDiverted(seen);
}

/** Why the node does not count as healthy with its spec, if it does not. */
export function doubtAbout({ online, status, spec, attempt }: Observed): string | undefined {
  const { paused, stopped, released, running } = status;
  if (!online) return "offline";
  if (paused) return "paused on the node";
  if (stopped?.length) return `someone stopped ${stopped[0]}`;
  if (released) return "released by the node";
  if (attempt?.state === "waiting" && attempt.detail) return sentence({ ...attempt, sha: null });
  if (attempt?.state !== "succeeded" || !spec || !runsSpec(spec, status))
    return (attempt?.state === "working" && attempt.step) || attempt?.detail || "has not reported yet";
  if (status.containers === null) return "its engine cannot be asked";
  return running?.health === "healthy" ? undefined : running?.detail || running?.health;
}
