import { canonicalJson } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { type Join, joinSchema } from "../../protocol/join.ts";
import type { AddNodeRequest } from "../../protocol/operator.ts";
import type { Hub } from "../hub.ts";
import { addMember } from "../placement/members.ts";
import { revokeMember } from "../placement/module.ts";
import { reconcileNode, reconcileRevoked } from "../reconcile/nodes.ts";
import { endEnrolment, issueGrant } from "../secrets/credentials/enrolments.ts";
import { vaultForNodes } from "../secrets/module.ts";
import type { NodeRow, NodeTables } from "../stacks/tables.ts";
import { topics } from "../store/bus.ts";
import { envLock, findNode, requireEnv, requireNode } from "../store/lookup.ts";
import type { Tx } from "../store/transaction.ts";

const TABLES_OF_NODE = [
  "node_stacks",
  "applied_releases",
  "reports",
  "presence",
  "node_usage",
  "vars",
  "rollout_members",
  "nodes",
] as const;

export async function addEnvironment(tx: Tx, env_id: string, production: boolean, actor: string): Promise<void> {
  await tx.db
    .insertInto("environments")
    .values({ env_id, production: Number(production), created_at: tx.now })
    .execute();
  tx.event({ actor, envId: env_id, kind: "env.added", detail: `Added, as ${production ? "" : "not "}production.` });
}

/** Adds a node, or gives one that is there already a new grant. Gives what `tugd enroll` needs. */
export async function addNode(hub: Hub, tx: Tx, envId: string, request: AddNodeRequest, actor: string): Promise<Join> {
  const { node_id } = request;
  await tx.lock(envLock(envId), `node:${node_id}`);
  const env = await requireEnv(tx.db, envId);
  const before = await findNode(tx.db, node_id);
  if (request.if_new && before?.revoked_at === null && (before.enrolled_at !== null || before.env_id !== envId))
    throw new Failure("CONFLICT", `There is a node ${node_id} already.`, { remedy: "Choose another name." });
  if (before && before.env_id !== envId) await forget(tx, before);
  const kept = before?.env_id === envId ? before : undefined;
  const columns = { labels: request.labels ? canonicalJson(request.labels) : (kept?.labels ?? "{}"), revoked_at: null };
  const node = await tx.db
    .insertInto("nodes")
    .values({ node_id, env_id: envId, created_at: tx.now, ...columns })
    .onConflict((conflict) => conflict.column("node_id").doUpdateSet(columns))
    .returningAll()
    .executeTakeFirstOrThrow();
  const isLive = kept?.revoked_at === null;
  tx.event({
    actor,
    envId,
    nodeId: node_id,
    kind: "node.added",
    detail: isLive ? "Gave it a new grant." : "Added, with a grant.",
  });
  tx.wake(topics.fleet);

  const join = {
    node_id,
    ...joinSettings(hub, env),
    ...(await addMember(hub, tx, node, request.placement)),
    grant: await issueGrant(hub, tx, node_id, envId),
    upgrade_keys: request.upgrade_keys,
  };
  await reconcileNode(tx, node, isLive ? JSON.parse(kept.labels) : undefined, actor);
  return joinSchema.parse(join);
}

/** What every node of an environment is told. */
export function joinSettings(
  hub: Hub,
  { env_id, production }: NodeTables["environments"],
): Omit<Join, "node_id" | "grant"> {
  const { publicUrl: url, caPem: ca, insecureHttp } = hub.settings;
  const reach = { hub: { url, ca }, insecure_http: insecureHttp || undefined, vault: vaultForNodes(hub) };
  return { env_id, production: production === 1, ...reach };
}

/** Frees a revoked node's id for another environment. */
async function forget(tx: Tx, { node_id, env_id, revoked_at }: NodeRow): Promise<void> {
  if (revoked_at === null) {
    throw new Failure("CONFLICT", `The node id ${node_id} is in use in the environment ${env_id}.`, {
      remedy: `Choose another id, or run \`tugd node revoke ${node_id}\` first.`,
    });
  }
  for (const table of TABLES_OF_NODE) {
    await tx.db.deleteFrom(table).where("node_id", "=", node_id).execute();
  }
}

export async function labelNode(
  tx: Tx,
  node: NodeRow,
  labels: Readonly<Record<string, string>>,
  actor: string,
): Promise<void> {
  const relabelled = { ...node, labels: canonicalJson(labels) };
  await tx.db.updateTable("nodes").set({ labels: relabelled.labels }).where("node_id", "=", node.node_id).execute();
  tx.event({
    actor,
    envId: node.env_id,
    nodeId: node.node_id,
    kind: "node.labelled",
    detail: `Its labels are now ${relabelled.labels}.`,
  });
  tx.wake(topics.fleet);
  if (node.revoked_at === null) await reconcileNode(tx, node, JSON.parse(node.labels), actor);
}

/** Ends a node's access and its specs. What it runs goes on running: the hub can no longer tell it anything. */
export async function revokeNode(tx: Tx, nodeId: string, actor: string): Promise<void> {
  await tx.lock(envLock((await requireNode(tx.db, nodeId)).env_id));
  const node = await requireNode(tx.db, nodeId);
  if (node.revoked_at !== null) return;
  await tx.db
    .updateTable("nodes")
    .set({ revoked_at: tx.now, checkin_hash: null })
    .where("node_id", "=", nodeId)
    .execute();
  await revokeMember(tx, node);
  await endEnrolment(tx, nodeId);
  await reconcileRevoked(tx, node, actor);
  // A later node of this id must be warned of afresh.
  await tx.db.deleteFrom("warnings").where("node_id", "=", nodeId).execute();
  tx.event({ actor, envId: node.env_id, nodeId, kind: "node.revoked", detail: "Revoked." });
  tx.wake(topics.node(nodeId));
  tx.wake(topics.revoked);
  tx.wake(topics.fleet);
}
