import { type Manifest, manifestSchema } from "../../bundle/manifest.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import type { NodeRow, NodeTables } from "../stacks/tables.ts";
import type { Tables } from "./schema.ts";
import type { Db } from "./transaction.ts";

/** The key that every change to an environment's nodes, or to what they should run, holds. */
export function envLock(envId: string): string {
  return `env:${envId}`;
}

/** The key that every change to a channel of notifications holds. */
export function channelLock(name: string): string {
  return `channel:${name}`;
}

export async function requireEnv(db: Db, envId: string): Promise<NodeTables["environments"]> {
  const env = await db.selectFrom("environments").selectAll().where("env_id", "=", envId).executeTakeFirst();
  if (env) return env;
  throw new Failure("NOT_FOUND", `There is no environment ${envId}.`, {
    remedy: `See \`tugd env list\`, or create it with \`tugd env add ${envId}\`.`,
  });
}

export function findNode(db: Db, nodeId: string): Promise<NodeRow | undefined> {
  return db.selectFrom("nodes").selectAll().where("node_id", "=", nodeId).executeTakeFirst();
}

export async function requireNode(db: Db, nodeId: string, envId?: string): Promise<NodeRow> {
  const node = await findNode(db, nodeId);
  if (node && (envId === undefined || node.env_id === envId)) return node;
  throw new Failure("NOT_FOUND", `There is no node ${nodeId}${envId ? ` in ${envId}` : ""}.`, {
    remedy: "See `tugd node list`. Add one with `tugd node add`, or let a pending one in with `tugd node approve`.",
  });
}

export async function requireStack(db: Db, envId: string, stack: string): Promise<Tables["stacks"]> {
  const row = await db
    .selectFrom("stacks")
    .selectAll()
    .where("env_id", "=", envId)
    .where("stack", "=", stack)
    .executeTakeFirst();
  if (row) return row;
  await requireEnv(db, envId);
  throw new Failure("STACK_UNKNOWN", `${stack} has never been published to ${envId}.`, {
    remedy: `\`tugd fleet --env ${envId}\` lists its stacks.`,
  });
}

/** None for a bundle that the hub never had: a halted rollout can return a node to what was applied on it by hand. */
export function varNamesOf(db: Db, envId: string, sha: string): Promise<readonly string[]> {
  return requireManifest(db, envId, sha).then(
    (manifest) => manifest.vars,
    (error: unknown) => (isFailure(error, "NOT_FOUND") ? [] : Promise.reject(error)),
  );
}

export async function requireManifest(db: Db, envId: string, sha: string): Promise<Manifest> {
  const row = await db
    .selectFrom("bundles")
    .select("manifest")
    .where("env_id", "=", envId)
    .where("sha", "=", sha)
    .executeTakeFirst();
  if (row) return manifestSchema.parse(JSON.parse(row.manifest));
  throw new Failure("NOT_FOUND", `The hub holds no bundle ${shortSha(sha)} for ${envId}.`, {
    remedy: "Publish its folder again.",
  });
}
