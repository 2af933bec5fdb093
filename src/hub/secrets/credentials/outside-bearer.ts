import { sha256 } from "../../../core/canonical-json.ts";
import { Failure } from "../../../core/failure.ts";
import { Secret } from "../../../core/secret.ts";
import { lookUp } from "../../../platform/vault/tokens.ts";
import type { HubRequest } from "../../http/route.ts";
import { type Hub, perHub } from "../../hub.ts";
import { prepared } from "../../store/prepared.ts";
import type { OutsideLink } from "../outside-link.ts";
import { claimGrant, isInForce, kindOfClaim, provenKey, REFUSALS } from "./enrolments.ts";
import { type NodeClaims, nodeClaimsSchema, ROLES } from "./jwts.ts";

interface Identity {
  readonly claims: NodeClaims;
  readonly leased: boolean;
  readonly entityId: string | undefined;
  readonly goodUntil: number;
}

/** Only what the vault said is remembered. Revocation is read from the database on every request. */
const LOOKUP_MEMORY_MS = 10_000;

/** By the token's hash, oldest first. */
const lookupsOf = perHub(() => new Map<string, Identity>());

const enrolmentOf = prepared((db, nodeId: string) =>
  db.selectFrom("enrolments").selectAll().where("node_id", "=", nodeId),
);

/** The node behind an outside vault's token. That vault trades a grant any number of times, so the rest is checked here. */
export async function outsideBearer(
  hub: Hub,
  link: OutsideLink,
  bearer: string,
  request: HubRequest,
): Promise<NodeClaims | undefined> {
  const tokenHash = sha256(bearer);
  const identity = await identify(hub, link, bearer, tokenHash);
  if (!identity) return undefined;
  const { claims, entityId } = identity;
  const [enrolment] = await enrolmentOf(hub, claims.node_id);
  if (isInForce(enrolment, claims) && (identity.leased || enrolment.token_hash === tokenHash)) return claims;
  const claim = { claims, tokenHash, entityId, publicKey: provenKey(request.headers, bearer) };
  const verdict = identity.leased ? "void" : kindOfClaim(enrolment, claim);
  const refusal =
    verdict === "taken" || verdict === "void" ? REFUSALS[verdict] : await hub.write([], (tx) => claimGrant(tx, claim));
  if (refusal) throw new Failure("AGENT_UNAUTHENTICATED", refusal);
  return claims;
}

async function identify(hub: Hub, link: OutsideLink, bearer: string, tokenHash: string): Promise<Identity | undefined> {
  const lookups = lookupsOf(hub);
  const now = hub.clock.elapsed();
  const known = lookups.get(tokenHash);
  if (known && known.goodUntil > now) return known;
  lookups.delete(tokenHash);
  for (const [hash, { goodUntil }] of lookups) {
    if (goodUntil > now) break;
    lookups.delete(hash);
  }
  const found = /^[!-~]{1,1024}$/.test(bearer) ? await lookUp(link.vault, new Secret(bearer)) : undefined;
  const claims = nodeClaimsSchema.safeParse(found?.meta).data;
  const role = found?.meta?.role;
  if (!claims || found?.path !== `auth/${link.settings.mount}/login`) return undefined;
  if (role !== ROLES.grant && role !== ROLES.lease) return undefined;
  refuseOtherNamespace(found.namespace_path, link.settings.namespace);
  const goodUntil = now + Math.min(LOOKUP_MEMORY_MS, (found.ttl ?? 0) * 1000);
  const identity = { claims, leased: role === ROLES.lease, entityId: found.entity_id || undefined, goodUntil };
  lookups.set(tokenHash, identity);
  return identity;
}

/** A token is looked up in its own namespace, whichever is asked, and any other may have a mount of the same name. */
function refuseOtherNamespace(given: string | null | undefined, configured: string | undefined): void {
  const [its, ours] = [given, configured].map((path) => path?.replace(/^\/+|\/+$/g, "") || "root");
  if (its === ours) return;
  throw new Failure(
    "AGENT_UNAUTHENTICATED",
    `The token is from the vault's namespace ${its}, and this hub uses ${ours}.`,
    {
      remedy: "Give `--vault-namespace` the namespace's whole path, or enrol the node again.",
    },
  );
}
