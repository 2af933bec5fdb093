// Removing an environment deletes what the hub holds for it, but for its events. It touches no host.
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { EnvRemoval } from "../../protocol/removal.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { narrowRules } from "../auth/rules.ts";
import { endSessionsWithoutRights } from "../auth/sessions.ts";
import { type Route, route } from "../http/route.ts";
import { isFenced } from "../placement/rules/state.ts";
import { DEFAULT_ENV } from "../placement/settings.ts";
import { readPlacement } from "../placement/stored-state.ts";
import { topics } from "../store/bus.ts";
import { channelLock, envLock, requireEnv } from "../store/lookup.ts";
import type { Tables } from "../store/schema.ts";
import type { Db, Tx } from "../store/transaction.ts";

type TableOfEnv = { [Name in keyof Tables]: Tables[Name] extends { env_id: string } ? Name : never }[keyof Tables];

/** The compiler asks for every table in which each row has an environment. Pruning then frees the bundles' bytes. */
const TABLES_OF_ENV = Object.keys({
  applied_releases: true,
  bundles: true,
  changes: true,
  counters: true,
  declarations: true,
  enrolments: true,
  image_layers: true,
  image_pins: true,
  image_watches: true,
  invited_hosts: true,
  invites: true,
  limited_values: true,
  node_specs: true,
  node_stacks: true,
  outcomes: true,
  placement_ledgers: true,
  placement_nodes: true,
  published: true,
  reports: true,
  revisions: true,
  rollouts: true,
  secret_versions: true,
  stacks: true,
  vars: true,
  vault_tokens: true,
  nodes: true,
  environments: true,
} satisfies Record<TableOfEnv, true>) as TableOfEnv[];

function conflict(fact: string, remedy: string): Failure {
  return new Failure("CONFLICT", fact, { remedy });
}

/** Gives its revoked nodes, and refuses while anything may still depend on it. */
async function requireUnused(db: Db, envId: string): Promise<string[]> {
  await requireEnv(db, envId);
  if (envId === DEFAULT_ENV) throw conflict(`The environment ${envId} always exists.`, "Leave it empty.");
  const nodes = await db
    .selectFrom("nodes")
    .select(["node_id", "revoked_at"])
    .where("env_id", "=", envId)
    .orderBy("node_id")
    .execute();
  const live = nodes.filter(({ revoked_at }) => revoked_at === null).map(({ node_id }) => node_id);
  if (live.length > 0)
    throw conflict(`${envId} still has nodes: ${someOf(live)}.`, "Run `tugd node retire NODE` for each.");

  const revoked = nodes.map(({ node_id }) => node_id);
  const placement = await readPlacement(db, envId);
  const holders = [
    ...Object.keys(placement.plan.nodes).filter((node) => !revoked.includes(node) && !isFenced(placement, node)),
    ...placement.reservations.map(({ node }) => node),
  ];
  if (holders.length > 0) {
    throw conflict(
      `These nodes may still run stacks by the plan of ${envId}: ${someOf([...new Set(holders)])}.`,
      `Take them out with \`tugd placement apply\` or, if they are powered off, run \`tugd node fence NODE --env ${envId}\`.`,
    );
  }
  const open = await db
    .selectFrom("rollouts")
    .select("id")
    .where("env_id", "=", envId)
    .where("ended_at", "is", null)
    .executeTakeFirst();
  if (open)
    throw conflict(`Rollout ${open.id} is under way in ${envId}.`, `End it with \`tugd rollout abort ${open.id}\`.`);
  return revoked;
}

/** A token or a channel that is limited to the environment, and the others that it has. */
interface Limited {
  readonly name: string;
  readonly rest: string[];
}

async function channelsFor(db: Db, envId: string): Promise<Limited[]> {
  return limitedTo(envId, await db.selectFrom("channels").select(["name", "envs"]).orderBy("name").execute());
}

async function tokensFor(db: Db, envId: string): Promise<Limited[]> {
  const tokens = await db
    .selectFrom("operator_tokens")
    .select(["name", "envs"])
    .where("revoked_at", "is", null)
    .orderBy("name")
    .execute();
  return limitedTo(envId, tokens);
}

function limitedTo(envId: string, rows: readonly { name: string; envs: string }[]): Limited[] {
  return rows.flatMap(({ name, envs }) => {
    const limit: string[] = JSON.parse(envs);
    return limit.includes(envId) ? [{ name, rest: limit.filter((other) => other !== envId) }] : [];
  });
}

function withNoOther(limited: readonly Limited[]): string[] {
  return limited.filter(({ rest }) => rest.length === 0).map(({ name }) => name);
}

async function removalOf(db: Db, envId: string): Promise<EnvRemoval> {
  const nodes = await requireUnused(db, envId);
  const stacks = await db.selectFrom("stacks").select("stack").where("env_id", "=", envId).orderBy("stack").execute();
  const secrets = await db
    .selectFrom("secret_versions")
    .select("path")
    .distinct()
    .where("env_id", "=", envId)
    .orderBy("path")
    .execute();
  const vars = await db.selectFrom("vars").select("name").where("env_id", "=", envId).execute();
  return {
    env_id: envId,
    stacks: stacks.map(({ stack }) => stack),
    secrets: secrets.map(({ path }) => path),
    vars: vars.length,
    nodes,
    tokens: withNoOther(await tokensFor(db, envId)),
    channels: withNoOther(await channelsFor(db, envId)),
  };
}

/** No token may reach a later environment of the same name, and one with an empty list would reach them all. */
async function narrowTokens(tx: Tx, envId: string, actor: string): Promise<void> {
  for (const { name, rest } of await tokensFor(tx.db, envId)) {
    const change = rest.length > 0 ? { envs: JSON.stringify(rest) } : { revoked_at: tx.now };
    await tx.db.updateTable("operator_tokens").set(change).where("name", "=", name).execute();
    if (rest.length === 0)
      tx.event({ actor, kind: "token.revoked", detail: `Revoked the token ${name} with ${envId}.` });
  }
}

/** Likewise, no channel may hear of a later environment of the same name, or of them all. */
async function narrowChannels(tx: Tx, envId: string, actor: string): Promise<void> {
  for (const { name, rest } of await channelsFor(tx.db, envId)) {
    await tx.lock(channelLock(name));
    if (rest.length > 0) {
      await tx.db
        .updateTable("channels")
        .set({ envs: JSON.stringify(rest) })
        .where("name", "=", name)
        .execute();
      continue;
    }
    await tx.db.deleteFrom("channels").where("name", "=", name).execute();
    tx.event({ actor, kind: "channel.removed", detail: `Removed the channel ${name} with ${envId}.` });
  }
}

/** Likewise for the sources. */
async function narrowSources(tx: Tx, envId: string, actor: string): Promise<void> {
  for (const { name, rest } of limitedTo(envId, await tx.db.selectFrom("sources").select(["name", "envs"]).execute())) {
    if (rest.length > 0) {
      await tx.db
        .updateTable("sources")
        .set({ envs: JSON.stringify(rest) })
        .where("name", "=", name)
        .execute();
      continue;
    }
    await tx.db.deleteFrom("sources").where("name", "=", name).execute();
    tx.event({ actor, kind: "source.removed", detail: `Removed the source ${name} with ${envId}.` });
  }
}

async function removeEnv(tx: Tx, envId: string, actor: string): Promise<EnvRemoval> {
  const { db } = tx;
  const removal = await removalOf(db, envId);
  await narrowTokens(tx, envId, actor);
  await narrowRules(tx, envId, actor);
  await endSessionsWithoutRights(tx, actor);
  await narrowChannels(tx, envId, actor);
  await narrowSources(tx, envId, actor);
  // A host remembers generations, and may join a later environment of the same name.
  const generations = await db.selectFrom("stacks").select("generation").where("env_id", "=", envId).execute();
  const next = generations.reduce((highest, { generation }) => Math.max(highest, generation), 0) + 1;
  await db.updateTable("first_generation").set({ generation: next }).where("generation", "<", next).execute();

  const rollouts = db.selectFrom("rollouts").select("id").where("env_id", "=", envId);
  const nodes = db.selectFrom("nodes").select("node_id").where("env_id", "=", envId);
  for (const table of ["rollout_members", "rollout_appends"] as const)
    await db.deleteFrom(table).where("rollout_id", "in", rollouts).execute();
  for (const table of ["presence", "node_usage", "leases", "placement_questions"] as const)
    await db.deleteFrom(table).where("node_id", "in", nodes).execute();
  for (const table of TABLES_OF_ENV) await db.deleteFrom(table).where("env_id", "=", envId).execute();
  tx.event({ actor, envId, kind: "env.removed", detail: "Removed, with its stacks, vars and secrets." });
  tx.wake(topics.fleet);
  return removal;
}

export const removeEnvRoutes: readonly Route[] = [
  route(fleetApi.envRemoval, ({ hub, params }) => removalOf(hub.db, params.env)),
  route(fleetApi.removeEnv, ({ hub, actor, params }) =>
    hub.write([envLock(params.env), "tokens", "channels", "sources"], (tx) => removeEnv(tx, params.env, actor)),
  ),
];
