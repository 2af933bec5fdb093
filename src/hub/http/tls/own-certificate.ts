import { Failure } from "../../../core/failure.ts";
import { decrypt, encrypt } from "../../secrets/cipher.ts";
import type { Keyring } from "../../secrets/keyring.ts";
import type { Store } from "../../store/store.ts";
import { type CertifiedKey, createAuthority, issueServerCertificate } from "./certificates.ts";

const CONTEXT = "tls-ca";

/**
 * A certificate for `hosts`, and the CA that nodes pin. The CA lives in the database, so nodes go on trusting the hub
 * under a new name, after a restore, and behind a balancer with other hubs.
 */
export async function ownCertificate(
  store: Store,
  { data }: Keyring,
  hosts: readonly string[],
  nowMs: number,
): Promise<CertifiedKey & { readonly ca: string }> {
  const row = await store.write(CONTEXT, async (tx) => {
    const found = await tx.db.selectFrom("tls_authority").selectAll().executeTakeFirst();
    if (found) return found;
    const { cert, key } = await createAuthority(nowMs);
    return tx.db
      .insertInto("tls_authority")
      .values({ id: 1, cert, key: encrypt(data, key, CONTEXT) })
      .returningAll()
      .executeTakeFirstOrThrow();
  });
  const key = decrypt(data, row.key, CONTEXT);
  if (!key) throw new Failure("STATE_DAMAGED", "The key of the hub's CA is damaged.", { remedy: "Restore a backup." });
  return { ...(await issueServerCertificate({ cert: row.cert, key }, hosts, nowMs)), ca: row.cert };
}
