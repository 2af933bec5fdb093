import { CLOCK_SLACK_MS } from "../../platform/clock.ts";
import type { ContainerReport, StackStatus } from "../../protocol/checkin.ts";
import { type StoredReport, verdictOf } from "../checkin/verdict.ts";
import type { Hub } from "../hub.ts";
import { isOnline, seenAt } from "../nodes/presence.ts";
import { assignmentsOf } from "../reconcile/assign.ts";
import type { AssignmentRow, NodeRow } from "../stacks/tables.ts";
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
  readonly status: StackStatus | undefined;
  readonly assignment: AssignmentRow | undefined;
  /** Its answer to `assignment`. */
  readonly verdict: StoredReport | undefined;
  /** Its last failure with what the rollout gave it. A later recovery does not undo it. */
  readonly failure: (Pick<StoredReport, "code" | "detail"> & { readonly atMs: number }) | undefined;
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
    .select(["revoked_at", "host", "seen_at", "status", "verdict", "verdict_generation"])
    .where("rollout_id", "=", id)
    .execute();
  const assignments = new Map((await assignmentsOf(db, env_id, stack)).map((row) => [row.node_id, row]));
  const troubles = await troublesOf(db, rollout);
  return rows.map(({ revoked_at, host, seen_at, status: said, verdict, verdict_generation, ...member }) => {
    const assignment = assignments.get(member.node_id);
    const seenAtMs = seenAt(hub, member.node_id, seen_at);
    const own = troubles.get(member.node_id)?.filter(({ generation }) => isRollouts(member, generation)) ?? [];
    const failure = own.findLast(({ result }) => result === "failed");
    // One that a wrong clock dated would keep the bake from ending; `steady_ms` tells of it too.
    const repair = own.findLast(({ result, at }) => result === "applied" && at <= hub.clock.now() + CLOCK_SLACK_MS);
    const status: StackStatus | undefined = said ? JSON.parse(said) : undefined;
    const { steady_ms, crash_loop } = (isRollouts(member, status?.generation ?? null) && status?.steadiness) || {};
    const timeOf = (agoMs = Number.POSITIVE_INFINITY): number => Math.max(0, Math.floor((seenAtMs ?? 0) - agoMs));
    const crash = crash_loop && { detail: crash_loop.detail, atMs: timeOf(crash_loop.ago_ms) };
    // A container that the release left alone may have its restarts from before.
    const ownCrash = crash && crash.atMs > (assignment?.assigned_at ?? 0) ? crash : undefined;
    return {
      member,
      host,
      revoked: revoked_at !== null,
      online: revoked_at === null && isOnline(hub, seenAtMs, host),
      seenAtMs: seenAtMs ?? 0,
      healedAtMs: Math.max(repair?.at ?? 0, timeOf(steady_ms)),
      status,
      assignment,
      verdict: assignment && verdictOf({ verdict, verdict_generation }, assignment.generation),
      failure: failure ? { ...JSON.parse(failure.body), atMs: failure.at } : ownCrash,
    };
  });
}

/** Not only the generation that the rollout gave: a change of `vars` gives the same bundle a later one. */
function isRollouts(member: MemberRow, generation: number | null): boolean {
  if (generation === null || member.generation === null) return false;
  return generation >= member.generation && generation < (member.return_generation ?? Number.POSITIVE_INFINITY);
}

type Trouble = { generation: number | null; at: number; result: string; body: string };

/** The reports of failures and of repairs since the rollout began, by node. */
async function troublesOf(
  db: Db,
  { env_id, stack, generation, ended_at }: RolloutRow,
): Promise<Map<string, Trouble[]>> {
  const rows = await db
    .selectFrom("reports")
    .select(["node_id", "generation", "at", "result", "body"])
    .where("env_id", "=", env_id)
    .where("stack", "=", stack)
    .where("generation", ">=", generation)
    .where((eb) => eb.or([eb("result", "=", "failed"), eb("body", "like", '%"work":"heal"%')]))
    .where("at", "<=", ended_at ?? Number.MAX_SAFE_INTEGER)
    .orderBy("id")
    .execute();
  const byNode = new Map<string, Trouble[]>();
  for (const row of rows) byNode.set(row.node_id, [...(byNode.get(row.node_id) ?? []), row]);
  return byNode;
}

/** Whether something else, such as a move, has since told the node to run another thing. */
export function isDiverted({ member, assignment }: Observed): boolean {
  return member.generation !== null && assignment?.sha !== member.sha;
}

/** Whether the node has been given the rollout's release, and has had no other orders since. */
export function isReached(seen: Observed): boolean {
  return seen.member.generation !== null && !isDiverted(seen);
}

/** Why the node does not count as healthy with its assignment, if it does not. */
export function doubtAbout({ online, status, verdict }: Observed): string | undefined {
  if (!online) return "offline";
  if (status?.paused) return "paused on the node";
  if (status?.stopped?.length) return `someone stopped ${status.stopped[0]}`;
  if (status?.released) return "released by the node";
  if (verdict?.result !== "applied") return verdict?.detail || status?.waiting || "has not reported yet";
  if (status?.containers === null) return "its engine cannot be asked";
  // The check-in that proves a node alive comes a moment before the report that would tell of this.
  const ailing = status?.generation === verdict.generation ? status?.containers.find(isAiling) : undefined;
  return ailing && `${ailing.name} is ${ailing.health === "unhealthy" ? ailing.health : ailing.state}`;
}

function isAiling({ state, health, exit_code }: ContainerReport): boolean {
  return state === "running" ? health === "unhealthy" : state !== "exited" || Boolean(exit_code);
}
