import { randomBytes } from "node:crypto";
import { sha256 } from "../../core/canonical-json.ts";
import type { HubRequest } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import { prepared } from "../store/prepared.ts";
import { claimGrant, enrolmentLock, findEnrolment, isInForce, provenKey, REFUSALS } from "./credentials/enrolments.ts";
import { ROLES, type Role, verifyJwt } from "./credentials/jwts.ts";
import { DEFAULT_TOKEN_LIFE } from "./settings.ts";
import type { VaultTables } from "./tables.ts";

export type TokenRow = VaultTables["vault_tokens"];

const tokenByHash = prepared((db, hash: string) => db.selectFrom("vault_tokens").selectAll().where("hash", "=", hash));
const holderByHash = prepared((db, hash: string) =>
  db.selectFrom("vault_tokens").select(["node_id", "env_id", "expires_at"]).where("hash", "=", hash),
);

/** Revoking a node deletes its tokens, so a token that is found is one of an enrolment in force. */
export async function findToken(hub: Hub, token: string): Promise<TokenRow | undefined> {
  const [row] = await tokenByHash(hub, sha256(token));
  return row && row.expires_at > hub.clock.now() ? row : undefined;
}

/** `findToken` for a node's every request, with only the columns that say whose it is. */
export async function findHolder(hub: Hub, token: string): Promise<Pick<TokenRow, "node_id" | "env_id"> | undefined> {
  const [row] = await holderByHash(hub, sha256(token));
  return row && row.expires_at > hub.clock.now() ? row : undefined;
}

/** Trades a grant or a lease for a token, or says why not. */
export async function logInBuiltin(
  hub: Hub,
  role: Role,
  jwt: string,
  headers: HubRequest["headers"],
): Promise<{ token: string; row: TokenRow } | string> {
  const verified = await verifyJwt((await keyringOf(hub)).signing, jwt, role, hub.clock.now());
  if (typeof verified === "string") return verified;
  const { claims, jti } = verified;
  // With Vault's prefix, so that secret scanners and log filters know it.
  const token = `hvs.${randomBytes(32).toString("base64url")}`;
  const hash = sha256(token);
  const { ttlS, maxTtlS } = hub.settings.vault?.tokenLife ?? DEFAULT_TOKEN_LIFE;
  return hub.write(enrolmentLock(claims.node_id), async (tx) => {
    if (role === ROLES.grant) {
      const refusal = await claimGrant(tx, { claims, tokenHash: hash, publicKey: provenKey(headers, jwt) });
      if (refusal) return refusal;
    } else if (!isInForce(await findEnrolment(tx.db, claims.node_id), claims)) return REFUSALS.void;
    const times = { created_at: tx.now, expires_at: tx.now + ttlS * 1000, max_expires_at: tx.now + maxTtlS * 1000 };
    const row = { hash, ...claims, role, login_jti: jti, ttl_s: ttlS, ...times };
    // A repeat, after a lost reply, takes the place of the first token: no JWT can fill the table.
    await tx.db.deleteFrom("vault_tokens").where("node_id", "=", claims.node_id).where("login_jti", "=", jti).execute();
    await tx.db.insertInto("vault_tokens").values(row).execute();
    return { token, row };
  });
}

export async function renewToken(hub: Hub, row: TokenRow): Promise<TokenRow> {
  const expires_at = Math.min(hub.clock.now() + row.ttl_s * 1000, row.max_expires_at);
  await hub.write([], (tx) =>
    tx.db.updateTable("vault_tokens").set({ expires_at }).where("hash", "=", row.hash).execute(),
  );
  return { ...row, expires_at };
}

export async function revokeToken(hub: Hub, row: TokenRow): Promise<void> {
  await hub.write([], (tx) => tx.db.deleteFrom("vault_tokens").where("hash", "=", row.hash).execute());
}
