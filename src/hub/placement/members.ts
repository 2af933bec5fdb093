import { randomBytes } from "node:crypto";
import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import type { Join } from "../../protocol/join.ts";
import type { AddNodeRequest } from "../../protocol/operator.ts";
import { HOST_HEADER } from "../../protocol/placement/authority.ts";
import { listenFor } from "../../protocol/placement/listen.ts";
import { own, stacksOf } from "../../protocol/placement/ownership.ts";
import { isPlainUrl, PLAN_NAME } from "../../protocol/placement/plan.ts";
import { inspectionToken, sameToken } from "../../protocol/placement/tokens.ts";
import type { PlacementCaller } from "../auth/caller.ts";
import type { HubRequest } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { envLock } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { coordinatorUrl } from "./settings.ts";
import { placementTopics, readPlacement } from "./stored-state.ts";
import type { PlacementTables } from "./tables.ts";

// Members are the nodes that were added with `--placement`, each with a token of its own.

export type Member = PlacementTables["placement_nodes"];

const PREFIX = "tugd_pl_";
const MAX_HOST_ID_CHARS = 64;

export function findMember(db: Db, nodeId: string): Promise<Member | undefined> {
  return db.selectFrom("placement_nodes").selectAll().where("node_id", "=", nodeId).executeTakeFirst();
}

/** A member that is added again stays one: a node in the plan that stopped enforcing would block every start. */
export async function addMember(
  hub: Hub,
  tx: Tx,
  { node_id, env_id }: NodeRow,
  request: AddNodeRequest["placement"],
): Promise<Pick<Join, "placement"> | undefined> {
  const earlier = await findMember(tx.db, node_id);
  if (!request && !earlier) return undefined;
  const planned = own((await readPlacement(tx.db, env_id)).plan.nodes, node_id);
  const known = earlier?.listed && planned !== undefined ? planned : (earlier?.address ?? null);
  const address = request ? request.address : known;
  checkMember(node_id, address);
  const token = PREFIX + randomBytes(32).toString("base64url");
  const row = {
    env_id,
    address,
    listed: Number(planned === address),
    next_token_hash: sha256(token),
    next_inspection_token: inspectionToken(token),
  };
  await tx.db
    .insertInto("placement_nodes")
    .values({ node_id, ...row })
    .onConflict((conflict) => conflict.column("node_id").doUpdateSet(row))
    .execute();
  tx.wake(placementTopics.members);
  return { placement: { coordinator_url: coordinatorUrl(hub, env_id), listen: listenFor(address), token } };
}

function checkMember(nodeId: string, address: string | null): void {
  if (!PLAN_NAME.test(nodeId)) {
    throw new Failure("INPUT_INVALID", `A plan cannot list the node ${nodeId}.`, {
      remedy: "For placement, name it with letters, digits, `-` and `_`.",
    });
  }
  if (address === null || isPlainUrl(address)) return;
  throw new Failure(
    "INPUT_INVALID",
    "The address is not an absolute HTTP URL without credentials, query or fragment.",
    {
      remedy: "Write it like http://10.0.0.5:8775.",
    },
  );
}

/** The hub can still inspect it: a revoked node may well be running something. */
export async function dropTokens(tx: Tx, nodeId: string): Promise<void> {
  const none = { token_hash: null, next_token_hash: null };
  await tx.db.updateTable("placement_nodes").set(none).where("node_id", "=", nodeId).execute();
}

export async function authenticateMember(
  hub: Hub,
  bearer: string,
  request: HubRequest,
  onNewToken: (hub: Hub, member: Member) => Promise<void>,
): Promise<PlacementCaller | undefined> {
  const shared = hub.settings.placement?.sharedToken;
  if (shared && sameToken(bearer, shared.reveal())) return { kind: "placement", nodeId: null, envId: null };
  if (!bearer.startsWith(PREFIX)) return undefined;
  const hash = sha256(bearer);
  const member = await hub.db
    .selectFrom("placement_nodes")
    .selectAll()
    .where((eb) => eb.or([eb("token_hash", "=", hash), eb("next_token_hash", "=", hash)]))
    .executeTakeFirst();
  if (!member) return undefined;
  const hostId = request.headers[HOST_HEADER]?.slice(0, MAX_HOST_ID_CHARS);
  if (hostId && hostId !== member.host_id) await bindHost(hub, member, hostId);
  if (member.next_token_hash === hash) {
    await promote(hub, member);
    await onNewToken(hub, member);
  }
  return { kind: "placement", nodeId: member.node_id, envId: member.env_id };
}

/** A replacement host would answer "not running" for a stack that the host before it may still run. */
function bindHost(hub: Hub, { node_id: node, env_id: envId }: Member, hostId: string): Promise<void> {
  return hub.write(envLock(envId), async (tx) => {
    const bound = (await findMember(tx.db, node))?.host_id ?? hostId;
    const [stack] = bound === hostId ? [] : stacksOf((await readPlacement(tx.db, envId)).plan, node);
    if (stack) {
      throw new Failure(
        "PLACEMENT_REFUSED",
        `Node ${node} was enrolled on another host, which may still run ${stack}. Power that host off, run \`tugd node fence ${node} --reason …\` (with --destroyed if that says the stack is not free), and enrol this one again.`,
      );
    }
    await tx.db.updateTable("placement_nodes").set({ host_id: hostId }).where("node_id", "=", node).execute();
  });
}

export async function unbindHost(tx: Tx, envId: string, nodeId: string): Promise<void> {
  const member = tx.db.updateTable("placement_nodes").where("node_id", "=", nodeId).where("env_id", "=", envId);
  await member.set({ host_id: null }).execute();
}

async function promote(hub: Hub, { node_id, next_token_hash, next_inspection_token }: Member): Promise<void> {
  const current = { token_hash: next_token_hash, inspection_token: next_inspection_token };
  await hub.write([], (tx) =>
    tx.db
      .updateTable("placement_nodes")
      .set({ ...current, next_token_hash: null, next_inspection_token: null })
      .where("node_id", "=", node_id)
      .where("next_token_hash", "=", next_token_hash)
      .execute(),
  );
}
