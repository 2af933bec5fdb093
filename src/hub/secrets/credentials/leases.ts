import { randomUUID } from "node:crypto";
import { sha256 } from "../../../core/canonical-json.ts";
import { formatAge } from "../../../core/duration.ts";
import { Failure } from "../../../core/failure.ts";
import { type Lease, PROOF_HEADERS, statements, waitsForApproval } from "../../../protocol/credentials.ts";
import type { EventKind } from "../../../protocol/events.ts";
import { agentApi } from "../../../protocol/routes/agent.ts";
import { bearerOf } from "../../auth/tokens.ts";
import { type Route, route } from "../../http/route.ts";
import type { Hub } from "../../hub.ts";
import { keyringOf } from "../../keys/keyring.ts";
import { underReview } from "../../reconcile/review-gate.ts";
import type { Tx } from "../../store/transaction.ts";
import { readablePaths } from "../node-secrets.ts";
import { pathClaims } from "../outside-access.ts";
import { DEFAULT_MOUNT } from "../settings.ts";
import {
  type Enrolment,
  enrolmentLock,
  findEnrolment,
  isFreshChallenge,
  isSignedBy,
  makeChallenge,
  signGrant,
} from "./enrolments.ts";
import { LEASE_TTL_MS, type NodeClaims, ROLES, type Role, signJwt } from "./jwts.ts";

/** A request for a lease, with its signature still to be checked. */
interface Signed {
  readonly nodeId: string;
  readonly envId: string;
  readonly statement: string;
  readonly signature: string;
  readonly role: Role;
  readonly event: { readonly kind: EventKind; readonly detail: string };
}

const LEASES_PER_HOUR = 5;
const HOUR_MS = 3_600_000;
/** How long a used request is remembered against replay. It names its token, which by default has expired by then. */
export const LEASE_MEMORY_MS = 48 * HOUR_MS;

const lease = route(agentApi.lease, async ({ hub, caller, body, request }) => {
  const { headers } = request;
  const granted = await issue(hub, {
    ...caller,
    statement: statements.lease(bearerOf(request) ?? "", body.reason, headers[PROOF_HEADERS.nonce] ?? ""),
    signature: headers[PROOF_HEADERS.lease] ?? "",
    role: ROLES.lease,
    event: { kind: "lease.issued", detail: `Took a lease, to ${body.reason}.` },
  });
  if (granted) return granted;
  throw new Failure("FORBIDDEN", "A lease needs a new request, signed with the key that the node enrolled with.", {
    remedy: "If the node has lost node.key, enrol it again with `tugd node add`.",
  });
});

const challenge = route(agentApi.challenge, async ({ hub, body }) => {
  return { challenge: makeChallenge((await keyringOf(hub)).challenges, body.node_id, hub.clock.now()) };
});

const recover = route(agentApi.recover, async ({ hub, body }) => {
  const { env_id: envId, node_id: nodeId, signature } = body;
  const fresh = isFreshChallenge((await keyringOf(hub)).challenges, nodeId, body.challenge, hub.clock.now());
  const statement = statements.recovery(envId, nodeId, body.challenge);
  // The node may have been revoked since the backup. It can report, but reads nothing until that is reviewed.
  const role = (await underReview(hub)) ? ROLES.grant : ROLES.lease;
  const event: Signed["event"] = {
    kind: "node.recovered",
    detail: "Had no usable token, and signed a challenge for a new one.",
  };
  const signed = { envId, nodeId, statement, signature, role, event };
  const granted = fresh && ((await issue(hub, signed)) ?? (await grantForInvited(hub, signed)));
  if (granted) return granted;
  const fact = fresh ? "The node was revoked, or has enrolled with another key." : "The challenge is stale.";
  throw new Failure("AGENT_UNAUTHENTICATED", fact);
});

export const leaseRoutes: readonly Route[] = [lease, challenge, recover];

/** `undefined` unless the node's key signed the request, and this is its first use. */
async function issue(hub: Hub, signed: Signed): Promise<Lease | undefined> {
  const { nodeId, envId, role } = signed;
  // Checked before the write, so that an unauthenticated caller cannot make the hub take a lock.
  const seen = await findEnrolment(hub.db, nodeId);
  if (!isSigner(seen, signed)) return undefined;
  const claims = { env_id: envId, node_id: nodeId, grant_jti: seen.grant_jti };
  const spent = await hub.write(enrolmentLock(nodeId), async (tx) => {
    if ((await findEnrolment(tx.db, nodeId))?.grant_jti !== claims.grant_jti) return false;
    if (!(await spend(tx, claims, sha256(signed.statement)))) return false;
    tx.event({ ...signed.event, actor: `node:${nodeId}`, envId, nodeId });
    return true;
  });
  if (!spent) return undefined;
  // Each login replaces what a real vault knows of the node, so the lease must name its paths too.
  const more = hub.settings.vault?.outside && pathClaims(await readablePaths(hub.db, nodeId));
  const content = { role, jti: randomUUID(), claims, more, nowMs: hub.clock.now(), ttlMs: LEASE_TTL_MS };
  return {
    login_jwt: await signJwt((await keyringOf(hub)).signing, content),
    mount: hub.settings.vault?.outside?.mount ?? DEFAULT_MOUNT,
    role,
    ...(role !== ROLES.lease && { reads_secrets: false }),
  };
}

/** A host that came by an invite has only its key, and no hour within which it must be approved. */
async function grantForInvited(hub: Hub, { nodeId, envId, statement, signature }: Signed): Promise<Lease | undefined> {
  const host = await hub.db.selectFrom("invited_hosts").selectAll().where("node_id", "=", nodeId).executeTakeFirst();
  if (host?.env_id !== envId || !isSignedBy(host.public_key, statement, signature)) return undefined;
  const { grant_jti } = host;
  if (grant_jti === null) throw waitsForApproval(nodeId);
  if ((await findEnrolment(hub.db, nodeId))?.offered_jti !== grant_jti) return undefined;
  return {
    login_jwt: await signGrant(hub, { env_id: envId, node_id: nodeId, grant_jti }, hub.clock.now()),
    mount: hub.settings.vault?.outside?.mount ?? DEFAULT_MOUNT,
    role: ROLES.grant,
    reads_secrets: false,
  };
}

function isSigner(enrolment: Enrolment | undefined, signed: Signed): enrolment is Enrolment & { grant_jti: string } {
  if (!enrolment?.grant_jti || !enrolment.public_key || enrolment.env_id !== signed.envId) return false;
  return isSignedBy(enrolment.public_key, signed.statement, signed.signature);
}

async function spend(tx: Tx, { node_id, grant_jti }: NodeClaims, nonce_hash: string): Promise<boolean> {
  const earlier = await tx.db
    .selectFrom("leases")
    .selectAll()
    .where("node_id", "=", node_id)
    .orderBy("at", "desc")
    .execute();
  if (earlier.some((row) => row.nonce_hash === nonce_hash)) return false;
  const oldest = earlier.filter((row) => row.grant_jti === grant_jti && row.at <= tx.now + HOUR_MS)[
    LEASES_PER_HOUR - 1
  ];
  const retryAfterMs = oldest ? oldest.at + HOUR_MS - tx.now : 0;
  if (retryAfterMs > 0) {
    const fact = `${node_id} has had ${LEASES_PER_HOUR} leases within an hour; the next is due in ${formatAge(retryAfterMs)}.`;
    throw new Failure("RATE_LIMITED", fact, { retryAfterMs });
  }
  await tx.db.insertInto("leases").values({ nonce_hash, node_id, grant_jti, at: tx.now }).execute();
  return true;
}
