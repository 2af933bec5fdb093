import { shortSha } from "../../core/text.ts";
import type { Review } from "../../protocol/backup.ts";
import { reviewRules } from "../auth/rules.ts";
import type { Hub } from "../hub.ts";
import { flushPresence } from "../nodes/presence.ts";
import { reviewPlans } from "../placement/restore.ts";
import type { SpecRow } from "../reconcile/tables.ts";
import { reviewRollouts } from "../rollouts/restore.ts";
import { reviewSecrets } from "../secrets/module.ts";
import { provenRelease, readStatus, type SpecKey, type StatusRecord } from "../status/status.ts";
import type { Db } from "../store/transaction.ts";

const NO_REVIEW = { silent_nodes: [], differences: [], trusted_nodes: [], trusted_tokens: [], notes: [] };

/** The backup, set beside what the nodes have reported since the hub was started from it. */
export async function reviewOf(hub: Hub): Promise<Review> {
  const { db } = hub;
  const restore = await db.selectFrom("restores").selectAll().executeTakeFirst();
  if (!restore) return { taken_at: null, ...NO_REVIEW };
  const nodes = await db
    .selectFrom("nodes")
    .select("node_id")
    .where("revoked_at", "is", null)
    .orderBy("node_id")
    .execute();
  const tokens = await db
    .selectFrom("operator_tokens")
    .select(["name", "expires_at"])
    .where("revoked_at", "is", null)
    .orderBy("name")
    .execute();
  await flushPresence(hub);
  const silent = await silentNodes(db);
  const unheard = new Set(silent);
  const trusted = nodes.map((node) => node.node_id);
  const notes = await Promise.all([reviewPlans(hub), reviewRollouts(hub), reviewSecrets(hub), reviewRules(db)]);
  return {
    taken_at: restore.taken_at,
    silent_nodes: silent,
    differences: await differences(db, new Set(trusted.filter((nodeId) => !unheard.has(nodeId))), restore.taken_at),
    trusted_nodes: trusted,
    trusted_tokens: tokens
      .filter((token) => (token.expires_at ?? Infinity) > hub.clock.now())
      .map((token) => token.name),
    notes: notes.flat(),
  };
}

/** What the backup knew of who was present is forgotten on the first start, so any presence is news. */
export async function silentNodes(db: Db): Promise<string[]> {
  const rows = await db
    .selectFrom("nodes")
    .leftJoin("presence", "presence.node_id", "nodes.node_id")
    .select("nodes.node_id")
    .where("revoked_at", "is", null)
    .where("seen_at", "is", null)
    .orderBy("nodes.node_id")
    .execute();
  return rows.map((row) => row.node_id);
}

async function differences(db: Db, heard: ReadonlySet<string>, takenAt: number): Promise<Review["differences"]> {
  const keyOf = (row: { node_id: string; stack: string }): string => `${row.node_id}/${row.stack}`;
  const assigned = new Map((await db.selectFrom("node_specs").selectAll().execute()).map((row) => [keyOf(row), row]));
  const statuses = await db.selectFrom("node_stacks").select(["env_id", "node_id", "stack", "status"]).execute();
  const reported = new Map(statuses.map((row) => [keyOf(row), row]));
  const members = await db
    .selectFrom("rollouts")
    .innerJoin("rollout_members as member", "rollout_id", "id")
    .select(["node_id", "stack"])
    .where("member.generation", "is not", null)
    .where("outcome", "is", null)
    .execute();
  const rolling = new Set(members.map(keyOf));
  const found: Review["differences"] = [];
  for (const key of [...new Set([...assigned.keys(), ...reported.keys()])].sort()) {
    const row = assigned.get(key) ?? reported.get(key);
    if (!row || !heard.has(row.node_id)) continue;
    const { env_id, node_id, stack } = row;
    const detail = difference(assigned.get(key), readStatus(reported.get(key)?.status), takenAt);
    if (!detail) continue;
    const abandoned = rolling.has(key);
    found.push({
      env_id,
      node_id,
      stack,
      detail: abandoned ? "was in an open rollout: it keeps what it runs" : detail,
    });
  }
  return found;
}

/** What accepting the backup would mean for one stack on one node, if it would mean anything. */
function difference(
  assigned: SpecRow | undefined,
  status: StatusRecord | undefined,
  takenAt: number,
): string | undefined {
  const running = shortSha(provenRelease(status)?.sha ?? "");
  if (!assigned) return running ? `runs ${running}, which the backup does not know: it is left alone` : undefined;
  if (assigned.action === "down")
    return running ? `runs ${running}, but the backup says down: it will be stopped, keeping its data` : undefined;
  const wanted = shortSha(assigned.sha ?? "");
  if (!running) return `runs nothing, but the backup says ${wanted}: that will be started`;
  if (running !== wanted)
    return `runs ${running}, but the backup says ${wanted}: that will be sent, and refused if it ran there before`;
  if (!isChangedSince(assigned, status)) return undefined;
  const fact = `runs ${running} with changes made since the backup`;
  return keepsItsValues(assigned, status, takenAt)
    ? `${fact}: it keeps its vars and secrets until its next change, so set those again`
    : `${fact}: it gets the vars and secrets that the hub has now`;
}

function isChangedSince({ sha, generation }: SpecKey, status: StatusRecord | undefined): boolean {
  const running = provenRelease(status);
  return running?.sha === sha && (running.generation ?? 0) > generation;
}

/** What changed may be a password that the backup has never seen. An order given during the review is meant, though. */
export function keepsItsValues(
  assigned: SpecKey & Pick<SpecRow, "assigned_at">,
  status: StatusRecord | undefined,
  takenAt: number,
): boolean {
  return isChangedSince(assigned, status) && assigned.assigned_at <= takenAt;
}
