import type { SelectQueryBuilder } from "kysely";
import { backoffMs } from "../../core/duration.ts";
import { isFailure } from "../../core/failure.ts";
import { isRegistered, own, ownersOf } from "../../protocol/placement/ownership.ts";
import { passingRefusal } from "../../protocol/placement/refusals.ts";
import { type Hub, perHub } from "../hub.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { prepared } from "../store/prepared.ts";
import type { Tables } from "../store/schema.ts";
import type { Db } from "../store/transaction.ts";
import { savePlan } from "./authority.ts";
import { inspect } from "./inspect.ts";
import { findMember, type Member } from "./members.ts";
import { reportsBy } from "./reports.ts";
import { lacksProtocol, objectionsTo, refuseAny } from "./rules/probes.ts";
import { mark } from "./rules/revival.ts";
import { register } from "./rules/save.ts";
import { coordinatorUrl } from "./settings.ts";
import { changePlacement, readPlacement } from "./stored-state.ts";

/** Any name shows whether a node answers. */
const TRIAL_SERVICE = "tugd";
const RETRY = { firstMs: 250, capMs: 15_000 };

type Unlisted = Member & Pick<NodeRow, "enrolled_at">;

function unlisted(db: Db): SelectQueryBuilder<Tables, "placement_nodes" | "nodes", Unlisted> {
  return db
    .selectFrom("placement_nodes")
    .innerJoin("nodes", "nodes.node_id", "placement_nodes.node_id")
    .selectAll("placement_nodes")
    .select("enrolled_at")
    .where("listed", "=", 0)
    .where("revoked_at", "is", null);
}

const oneUnlisted = prepared((db, nodeId: string) => unlisted(db).where("nodes.node_id", "=", nodeId));

/** The member, if it has enrolled and is not in the plan yet. */
export async function waitingMember(hub: Hub, nodeId: string): Promise<Member | undefined> {
  return (await oneUnlisted(hub, nodeId)).find(({ enrolled_at }) => enrolled_at !== null);
}

/** Lists the member if it answers, and refuses if it does not. */
export async function listMember(hub: Hub, { node_id: node, env_id: envId, address }: Member): Promise<void> {
  const probeResults = await inspect(hub, envId, [{ service: TRIAL_SERVICE, node, address }]);
  const silent = probeResults.find((probeResult) => "problem" in probeResult);
  if (silent) {
    throw passingRefusal(
      `Node ${node} is not in the plan yet, for it does not answer ${address ? `at ${address}` : "over a long poll"}: ${silent.problem}.`,
      address
        ? "Run `tugd agent` there, or tugd-endpoint.socket beside the timer."
        : "Run `tugd agent` there; a node on the timer must be added with --address.",
    );
  }
  refuseAny(objectionsTo({ probeResults, reports: [], coordinatorUrl: coordinatorUrl(hub, envId) }, lacksProtocol));
  const planned = own((await readPlacement(hub.db, envId)).plan.nodes, node);
  // Another host may answer at a new address, so that change has to pass as any save does.
  if (planned !== undefined && planned !== address) {
    await savePlan(hub, envId, {
      actor: "hub",
      plan: ({ plan }) => ({ ...plan, nodes: { ...plan.nodes, [node]: address } }),
    });
  }
  await changePlacement(hub, envId, async (stored, tx) => {
    const waiting = tx.db.updateTable("placement_nodes").where("node_id", "=", node).where("listed", "=", 0);
    // It may have been added again meanwhile, at an address that has not answered.
    if ((await findMember(tx.db, node))?.address !== address) return stored;
    const { numUpdatedRows } = await waiting.set({ listed: 1 }).executeTakeFirst();
    if (numUpdatedRows === 0n || isRegistered(stored.plan, node)) return stored;
    tx.event({ actor: "hub", kind: "node.listed", envId, nodeId: node, detail: "Listed it in the plan." });
    // It started these before it held to the plan. Those that are placed later are marked at a save or a fence.
    const placed = (await reportsBy(tx.db, envId, node)).filter(({ service }) => ownersOf(stored.plan, service));
    return mark(register(stored, node, address), placed);
  });
}

const triesOf = perHub(() => new Map<string, { count: number; nextAt: number }>());

/** The node has shown a sign of life, so it is tried again at the next round. */
export function expectMember(hub: Hub, nodeId: string): void {
  triesOf(hub).delete(nodeId);
}

export async function listWaitingMembers(hub: Hub): Promise<"idle" | undefined> {
  const tries = triesOf(hub);
  const waiting = await unlisted(hub.db).execute();
  const due = waiting.filter(
    ({ node_id, enrolled_at }) => enrolled_at !== null && (tries.get(node_id)?.nextAt ?? 0) <= hub.clock.elapsed(),
  );
  await Promise.all(
    due.map(async (member) => {
      const count = (tries.get(member.node_id)?.count ?? 0) + 1;
      tries.set(member.node_id, { count, nextAt: hub.clock.elapsed() + backoffMs(count, RETRY, () => 1) });
      try {
        await listMember(hub, member);
        tries.delete(member.node_id);
      } catch (error) {
        if (!isFailure(error, "PLACEMENT_REFUSED", "PLACEMENT_BLOCKED")) throw error;
        hub.log[count === 3 ? "warn" : "debug"](error.detail);
      }
    }),
  );
  return waiting.length === 0 ? "idle" : undefined;
}
