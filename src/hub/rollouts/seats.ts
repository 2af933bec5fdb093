import { byCodePoint } from "../../core/canonical-json.ts";
import type { CheckinReply, Directive } from "../../protocol/checkin.ts";
import type { Seat } from "../../protocol/rollouts/member.ts";
import type { Hub } from "../hub.ts";
import { prepared } from "../store/prepared.ts";
import { settingsOf } from "./records.ts";
import type { MemberRow, RolloutRow } from "./tables.ts";

type Part = RolloutRow & Pick<MemberRow, "node_id" | "wave" | "witness" | "boot_id" | "runtime_id">;

/** The rollouts under way in which a node takes part. */
const partsOf = prepared((db, nodeId: string) =>
  db
    .selectFrom("rollouts")
    .innerJoin("rollout_members", "rollout_id", "id")
    .selectAll("rollouts")
    .select(["node_id", "wave", "witness", "boot_id", "runtime_id"])
    .where("ended_at", "is", null)
    .where("outcome", "is", null)
    .where("node_id", "=", nodeId),
);

const generationsOf = prepared((db, nodeId: string) =>
  db.selectFrom("assignments").select(["stack", "generation"]).where("node_id", "=", nodeId),
);

/** Takes each directive that waits for clearance out of `stacks`, and gives it to the node as part of its seat. */
export async function seatNode(hub: Hub, nodeId: string, reply: CheckinReply): Promise<CheckinReply> {
  const parts = await partsOf(hub, nodeId);
  const stacks = await stillStanding(hub, nodeId, reply.stacks);
  if (parts.length === 0) return { ...reply, stacks };
  const directives = new Map(stacks.map((directive) => [directive.name, directive]));
  const seats: Seat[] = [];
  const probes: string[] = [];
  for (const part of parts.toSorted((a, b) => byCodePoint(a.id, b.id))) {
    const directive = directives.get(part.stack);
    if (part.kind === "waves") {
      if (part.wave > part.step) continue;
      if (directive && settingsOf(part).bake_ms) directives.set(part.stack, { ...directive, baking: true });
      if (part.stage === "attest") probes.push(`${part.id}@${part.since}`);
    } else if (part.witness) seats.push(seatOf(part, null));
    else if (directive && (directive.generation ?? 0) >= part.generation && directive.action !== "down") {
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

/** A lockstep that stopped after its directive was read is not among the parts, and would go out without its gate. */
async function stillStanding(hub: Hub, nodeId: string, directives: Directive[]): Promise<Directive[]> {
  if (!directives.some(({ action }) => action === "apply")) return directives;
  const now = new Map((await generationsOf(hub, nodeId)).map(({ stack, generation }) => [stack, generation]));
  return directives.filter(({ name, action, generation }) => action !== "apply" || now.get(name) === generation);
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
