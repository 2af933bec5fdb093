import { sql } from "kysely";
import { byCodePoint } from "../../core/canonical-json.ts";
import type { Seat } from "../../protocol/rollout.ts";
import type { CheckinReply, Directive } from "../../protocol/tenancy.ts";
import type { Hub } from "../hub.ts";
import { prepared } from "../store/prepared.ts";
import type { Db } from "../store/transaction.ts";
import { settingsOf } from "./records.ts";
import type { MemberRow, RolloutRow } from "./tables.ts";

/** Far longer than lies between the two readings that make up one reply. */
const AFTERMATH_MS = 60_000;

type Part = RolloutRow & Pick<MemberRow, "node_id" | "wave" | "witness" | "boot_id" | "runtime_id">;

/** The rollouts in which a node takes part, and those that ended after the given time. */
const partsOf = prepared((db, nodeId: string, endedAfterMs: string) =>
  db
    .selectFrom("rollouts")
    .innerJoin("rollout_members", "rollout_id", "id")
    .selectAll("rollouts")
    .select(["node_id", "wave", "witness", "boot_id", "runtime_id"])
    .where((eb) =>
      eb.or([eb("ended_at", "is", null), eb("ended_at", ">", sql<number>`cast(${endedAfterMs} as bigint)`)]),
    )
    .where("node_id", "=", nodeId),
);

/** Takes each directive that waits for clearance out of `stacks`, and gives it to the node as part of its seat. */
export async function seatNode(hub: Hub, nodeId: string, reply: CheckinReply): Promise<CheckinReply> {
  const parts = await partsOf(hub, nodeId, String(hub.clock.now() - AFTERMATH_MS));
  if (parts.length === 0) return reply;
  const directives = new Map(reply.stacks.map((directive) => [directive.name, directive]));
  const seats: Seat[] = [];
  const probes: string[] = [];
  for (const part of parts.toSorted((a, b) => byCodePoint(a.id, b.id))) {
    const directive = directives.get(part.stack);
    const gated = !part.witness && directive && (directive.generation ?? 0) >= part.generation;
    if (part.kind === "waves") {
      if (part.outcome || part.wave > part.step) continue;
      if (directive && settingsOf(part).bake_ms) directives.set(part.stack, { ...directive, baking: true });
      if (part.stage === "attest") probes.push(`${part.id}@${part.since}`);
    } else if (part.outcome) {
      // The directive may have been read just before the rollout stopped, and must not go out without its gate.
      if (gated && part.outcome !== "completed" && !(await stillStands(hub.db, nodeId, directive)))
        directives.delete(part.stack);
    } else if (part.witness) seats.push(seatOf(part, null));
    else if (gated && directive.action !== "down") {
      directives.delete(part.stack);
      if (directive.desired_sha === part.sha) seats.push(seatOf(part, directive));
    }
  }
  return {
    ...reply,
    stacks: [...directives.values()],
    ...(seats.length > 0 && { lockstep: seats }),
    ...(probes.length > 0 && { probe: probes.join() }),
  };
}

function seatOf(part: Part, directive: Directive | null): Seat {
  return {
    operation: part.id,
    stack: part.stack,
    sha: part.sha ?? "",
    plan_revision: settingsOf(part).plan_revision ?? 0,
    round: part.step,
    stage: part.stage,
    boot_id: part.boot_id ?? "",
    runtime_id: part.runtime_id,
    directive,
  };
}

async function stillStands(db: Db, nodeId: string, { name, generation }: Directive): Promise<boolean> {
  const assignment = await db
    .selectFrom("assignments")
    .select("generation")
    .where("node_id", "=", nodeId)
    .where("stack", "=", name)
    .executeTakeFirst();
  return assignment?.generation === generation;
}
