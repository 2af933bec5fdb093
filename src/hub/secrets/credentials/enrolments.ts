import { createHmac, createPublicKey, randomBytes, randomUUID, timingSafeEqual, verify } from "node:crypto";
import { PROOF_HEADERS, statements } from "../../../protocol/credentials.ts";
import type { HubRequest } from "../../http/route.ts";
import type { Hub } from "../../hub.ts";
import { keyringOf } from "../../keys/keyring.ts";
import type { Db, Tx } from "../../store/transaction.ts";
import type { VaultTables } from "../tables.ts";
import { type NodeClaims, ROLES, signJwt } from "./jwts.ts";

export type Enrolment = VaultTables["enrolments"];

/** A token that was traded for a grant, as its holder shows it. */
export interface Claim {
  readonly claims: NodeClaims;
  readonly tokenHash: string;
  /** The key whose signature came with it. */
  readonly publicKey: string | undefined;
  readonly entityId?: string | undefined;
}

const GRANT_TTL_MS = 3_600_000;
export const RETIRED_TOPIC = "retired-entities";

export function enrolmentLock(nodeId: string): string {
  return `enrolment:${nodeId}`;
}

export function findEnrolment(db: Db, nodeId: string): Promise<Enrolment | undefined> {
  return db.selectFrom("enrolments").selectAll().where("node_id", "=", nodeId).executeTakeFirst();
}

/** Supersedes any unused grant. A node that is enrolled keeps working until the new one is used. */
export async function issueGrant(hub: Hub, tx: Tx, nodeId: string, envId: string): Promise<string> {
  await tx.lock(enrolmentLock(nodeId));
  const earlier = await findEnrolment(tx.db, nodeId);
  if (earlier && earlier.env_id !== envId) await endEnrolment(tx, nodeId);
  const jti = randomUUID();
  await tx.db
    .insertInto("enrolments")
    .values({ node_id: nodeId, env_id: envId, offered_jti: jti })
    .onConflict((conflict) => conflict.column("node_id").doUpdateSet({ offered_jti: jti }))
    .execute();
  return signGrant(hub, { env_id: envId, node_id: nodeId, grant_jti: jti }, tx.now);
}

export async function signGrant(hub: Hub, claims: NodeClaims, nowMs: number): Promise<string> {
  const content = { role: ROLES.grant, jti: claims.grant_jti, claims, nowMs, ttlMs: GRANT_TTL_MS };
  return signJwt((await keyringOf(hub)).signing, content);
}

/** Ends the node's grants, tokens and key. */
export async function endEnrolment(tx: Tx, nodeId: string): Promise<void> {
  await tx.lock(enrolmentLock(nodeId));
  const ended = await tx.db.deleteFrom("enrolments").where("node_id", "=", nodeId).returningAll().executeTakeFirst();
  await tx.db.deleteFrom("vault_tokens").where("node_id", "=", nodeId).execute();
  if (!ended?.entity_id) return;
  await tx.db
    .insertInto("retired_entities")
    .values({ entity_id: ended.entity_id, node_id: nodeId })
    .onConflict((conflict) => conflict.doNothing())
    .execute();
  tx.wake(RETIRED_TOPIC);
}

export function isInForce(enrolment: Enrolment | undefined, claims: NodeClaims): enrolment is Enrolment {
  return enrolment?.grant_jti === claims.grant_jti && enrolment.env_id === claims.env_id;
}

/** A grant belongs to whoever shows it first, and afterwards only to the holder of that one's key or token. */
export function kindOfClaim(enrolment: Enrolment | undefined, claim: Claim): "first" | "repeat" | "taken" | "void" {
  const { claims, publicKey, tokenHash } = claim;
  if (enrolment?.offered_jti === claims.grant_jti && enrolment.env_id === claims.env_id) return "first";
  if (!isInForce(enrolment, claims)) return "void";
  return enrolment.token_hash === tokenHash || enrolment.public_key === publicKey ? "repeat" : "taken";
}

export const REFUSALS = {
  taken: "The grant has already enrolled a node with another key.",
  void: "The node was revoked, or its grant was superseded by a newer one.",
} as const;

/** Binds the grant to this holder, or says why not. */
export async function claimGrant(tx: Tx, claim: Claim): Promise<string | undefined> {
  const { env_id, node_id, grant_jti } = claim.claims;
  await tx.lock(enrolmentLock(node_id));
  const verdict = kindOfClaim(await findEnrolment(tx.db, node_id), claim);
  if (verdict === "taken" || verdict === "void") return REFUSALS[verdict];
  const token_hash = claim.tokenHash;
  if (verdict === "repeat") {
    await tx.db.updateTable("enrolments").set({ token_hash }).where("node_id", "=", node_id).execute();
    return undefined;
  }
  await endEnrolment(tx, node_id);
  await tx.db
    .insertInto("enrolments")
    .values({ node_id, env_id, grant_jti, token_hash, public_key: claim.publicKey, entity_id: claim.entityId })
    .execute();
  const detail = claim.publicKey
    ? `The grant is now bound to the key ${claim.publicKey}.`
    : "The grant was used with no key, so this node gets no leases.";
  tx.event({ actor: `node:${node_id}`, kind: "grant.used", envId: env_id, nodeId: node_id, detail });
  return undefined;
}

const CHALLENGE_TTL_MS = 120_000;

export function isSignedBy(publicKey: string, statement: string, signature: string): boolean {
  try {
    const key = createPublicKey({ key: { kty: "OKP", crv: "Ed25519", x: publicKey }, format: "jwk" });
    return verify(null, Buffer.from(statement), key, Buffer.from(signature, "base64url"));
  } catch {
    return false;
  }
}

/** The public key whose holder has shown that it also holds `credential`. */
export function provenKey(headers: HubRequest["headers"], credential: string): string | undefined {
  const key = headers[PROOF_HEADERS.key] ?? "";
  const signature = headers[PROOF_HEADERS.holds] ?? "";
  return /^[\w-]{43}$/.test(key) && isSignedBy(key, statements.holds(credential), signature) ? key : undefined;
}

/** Anyone may ask for a challenge, so it is stored nowhere: it carries its own date and seal, for every hub. */
export function makeChallenge(secret: Buffer, nodeId: string, nowMs: number): string {
  return sealed(secret, nodeId, `${nowMs}.${randomBytes(16).toString("base64url")}`);
}

export function isFreshChallenge(secret: Buffer, nodeId: string, challenge: string, nowMs: number): boolean {
  const content = challenge.slice(0, challenge.lastIndexOf("."));
  const [given, expected] = [Buffer.from(challenge), Buffer.from(sealed(secret, nodeId, content))];
  if (given.length !== expected.length || !timingSafeEqual(given, expected)) return false;
  return Math.abs(nowMs - Number.parseInt(content, 10)) < CHALLENGE_TTL_MS;
}

function sealed(secret: Buffer, nodeId: string, content: string): string {
  return `${content}.${createHmac("sha256", secret).update(`${nodeId}\n${content}`).digest("base64url")}`;
}
