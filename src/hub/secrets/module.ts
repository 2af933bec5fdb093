import { messageOf } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { Join } from "../../protocol/join.ts";
import { agentApi } from "../../protocol/routes/agent.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import type { NodeCaller } from "../auth/caller.ts";
import { type HubRequest, route } from "../http/route.ts";
import type { Hub, Module } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import { topics } from "../store/bus.ts";
import { builtinRoutes } from "./builtin-routes.ts";
import { findHolder } from "./builtin-tokens.ts";
import { RETIRED_TOPIC } from "./credentials/enrolments.ts";
import { publicKeyPem, ROLES } from "./credentials/jwts.ts";
import { LEASE_MEMORY_MS, leaseRoutes } from "./credentials/leases.ts";
import { outsideBearer } from "./credentials/outside-bearer.ts";
import { forgetPruned } from "./limited-inputs.ts";
import { readablePaths, usesOf } from "./node-secrets.ts";
import { obstaclesIn, obstacleTo, restateAll, restatePaths, vaultNarrows } from "./outside-access.ts";
import { disableRetired, type OutsideLink, outsideLinkOf } from "./outside-link.ts";
import { secretRoutes } from "./secret-routes.ts";
import { DEFAULT_KV_MOUNT, DEFAULT_MOUNT } from "./settings.ts";

const SWEEP_MS = 10 * 60_000;
const RETIRE_RETRY_MS = 30_000;
const FIRST_ROUND_MS = 100;

const trust = route(hubApi.vaultTrust, async ({ hub }) => {
  const outside = hub.settings.vault?.outside;
  const vault = outside && {
    addr: outside.addr,
    mount: outside.mount,
    kv_mount: outside.kvMount,
    namespace: outside.namespace,
  };
  const link = outsideLinkOf(hub);
  // Only a vault with an earlier tugd's set-up matters: on one that is not set up, no node reads any secret yet.
  const isEarlier = link && !(await vaultNarrows(hub, link).catch(() => true));
  const obstacles = isEarlier ? obstaclesIn(await usesOf(hub.db, {})) : [];
  return { public_key: publicKeyPem((await keyringOf(hub)).signing), vault: vault ?? null, obstacles };
});

const secretAccess = route(agentApi.secretAccess, async ({ hub, caller: { nodeId } }) => {
  const link = outsideLinkOf(hub);
  const paths = await readablePaths(hub.db, nodeId);
  if (!link) return { paths, whole_environment: false };
  await restatePaths(hub, nodeId, "always");
  return { paths, whole_environment: !(await vaultNarrows(hub, link)), obstacle: obstacleTo(nodeId, paths) };
});

/** Nodes' credentials, and the secrets that they read. */
export const secretsModule: Module = {
  routes: [...leaseRoutes, ...builtinRoutes, ...secretRoutes, trust, secretAccess],

  async start(hub) {
    hub.every("Forgetting old tokens and leases", { pauseMs: SWEEP_MS }, () => sweep(hub));
    const link = outsideLinkOf(hub);
    const when = { pauseMs: RETIRE_RETRY_MS, topic: RETIRED_TOPIC };
    if (!link) return;
    hub.every("Ending a revoked node's tokens in the vault", when, () => disableRetired(hub, link));
    keepPathsStated(hub, link);
  },

  async stop(hub) {
    await outsideLinkOf(hub)?.close();
  },
};

export async function nodeCaller(hub: Hub, bearer: string, request: HubRequest): Promise<NodeCaller | undefined> {
  const link = outsideLinkOf(hub);
  const claims = await (link ? outsideBearer(hub, link, bearer, request) : findHolder(hub, bearer));
  return claims && { kind: "node", nodeId: claims.node_id, envId: claims.env_id };
}

/** What the operator must know of secrets before accepting a hub that was started from a backup. */
export async function reviewSecrets(hub: Hub): Promise<string[]> {
  const stacks = new Set((await usesOf(hub.db, {})).map(({ envId, stack }) => `${envId}/${stack}`));
  if (outsideLinkOf(hub) || stacks.size === 0) return [];
  const fact = `The secrets of ${someOf([...stacks])} have the values that they had in the backup.`;
  return [`${fact} Set again those that were rotated since, or a retired password comes back.`];
}

function keepPathsStated(hub: Hub, link: OutsideLink): void {
  const name = "Telling the vault which secrets nodes may read";
  hub.every(name, { pauseMs: FIRST_ROUND_MS, topic: topics.specs }, async () => {
    await restateAll(hub, link).catch((error: unknown) => hub.log.warn(`${name} failed: ${messageOf(error)}`));
    return "idle";
  });
}

/** How a node finds the vault, for its join string. */
export function vaultForNodes(hub: Hub): Join["vault"] {
  const outside = hub.settings.vault?.outside;
  if (!outside) return { mount: DEFAULT_MOUNT, role: ROLES.grant, kv_mount: DEFAULT_KV_MOUNT };
  const { addr, mount, kvMount, namespace, caPem, clusterAddrs } = outside;
  const cluster_addrs = clusterAddrs.length > 0 ? [...clusterAddrs] : undefined;
  return { addr, mount, role: ROLES.grant, kv_mount: kvMount, namespace, ca: caPem, cluster_addrs };
}

function sweep(hub: Hub): Promise<void> {
  return hub.write("credentials-sweep", async (tx) => {
    await forgetPruned(tx.db);
    await tx.db.deleteFrom("vault_tokens").where("expires_at", "<=", tx.now).execute();
    await tx.db
      .deleteFrom("leases")
      .where("at", "<", tx.now - LEASE_MEMORY_MS)
      .execute();
  });
}
