import type { Join } from "../../protocol/join.ts";
import { vaultTrustSchema } from "../../protocol/secrets.ts";
import type { Area } from "../area.ts";
import { endEnrolment, issueGrant, RETIRED_TOPIC } from "../credentials/enrolments.ts";
import { publicKeyPem, ROLES } from "../credentials/jwts.ts";
import { LEASE_MEMORY_MS, leaseRoutes } from "../credentials/leases.ts";
import { outsideBearer } from "../credentials/outside-bearer.ts";
import { route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { builtinRoutes } from "./builtin-routes.ts";
import { findHolder } from "./builtin-tokens.ts";
import { keyringOf } from "./keyring.ts";
import { disableRetired, outsideLinkOf } from "./outside-link.ts";
import { secretRoutes } from "./secret-routes.ts";
import { DEFAULT_KV_MOUNT, DEFAULT_MOUNT } from "./settings.ts";

const SWEEP_MS = 10 * 60_000;
const RETIRE_RETRY_MS = 30_000;

const trust = route({
  method: "GET",
  path: "/v1/vault",
  summary: "The hub's public key, and the vault that must trust it",
  access: { role: "admin", reach: "hub" },
  reply: vaultTrustSchema,
  async handle({ hub }) {
    const outside = hub.settings.vault?.outside;
    const vault = outside && {
      addr: outside.addr,
      mount: outside.mount,
      kv_mount: outside.kvMount,
      namespace: outside.namespace,
    };
    return { public_key: publicKeyPem((await keyringOf(hub)).signing), vault: vault ?? null };
  },
});

/** Nodes' credentials, and the secrets that they read. */
export const vaultArea: Area = {
  routes: [...leaseRoutes, ...builtinRoutes, ...secretRoutes, trust],

  async start(hub) {
    await keyringOf(hub);
    if (!(await hub.db.selectFrom("keyring").select("wrapped").executeTakeFirst())?.wrapped) {
      hub.log.warn("The hub's keys are in its database unencrypted. Give every hub the same --master-key-file.");
    }
    hub.every("Forgetting old tokens and leases", { pauseMs: SWEEP_MS }, () => sweep(hub));
    const link = outsideLinkOf(hub);
    const when = { pauseMs: RETIRE_RETRY_MS, topic: RETIRED_TOPIC };
    if (link) hub.every("Ending a revoked node's tokens in the vault", when, () => disableRetired(hub, link));
  },

  async stop(hub) {
    await outsideLinkOf(hub)?.close();
  },

  async authenticate(hub, bearer, access, request) {
    if (!access.node) return undefined;
    const link = outsideLinkOf(hub);
    const claims = await (link ? outsideBearer(hub, link, bearer, request) : findHolder(hub, bearer));
    return claims && { kind: "node", nodeId: claims.node_id, envId: claims.env_id };
  },

  async onNodeAdded(hub, tx, node) {
    return { grant: await issueGrant(hub, tx, node.node_id, node.env_id), vault: joinFields(hub) };
  },

  onNodeRevoked: (_hub, tx, node) => endEnrolment(tx, node.node_id),

  async shapeReply(hub, _node, _checkin, reply) {
    return { ...reply, vault: { mount: hub.settings.vault?.outside?.kvMount ?? DEFAULT_KV_MOUNT } };
  },
};

function joinFields(hub: Hub): Join["vault"] {
  const outside = hub.settings.vault?.outside;
  if (!outside) return { mount: DEFAULT_MOUNT, role: ROLES.grant, kv_mount: DEFAULT_KV_MOUNT };
  const { addr, mount, kvMount, namespace, caPem, clusterAddrs } = outside;
  const cluster_addrs = clusterAddrs.length > 0 ? [...clusterAddrs] : undefined;
  return { addr, mount, role: ROLES.grant, kv_mount: kvMount, namespace, ca: caPem, cluster_addrs };
}

function sweep(hub: Hub): Promise<void> {
  return hub.write("credentials-sweep", async (tx) => {
    await tx.db.deleteFrom("vault_tokens").where("expires_at", "<=", tx.now).execute();
    await tx.db
      .deleteFrom("leases")
      .where("at", "<", tx.now - LEASE_MEMORY_MS)
      .execute();
  });
}
