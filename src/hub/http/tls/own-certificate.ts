import "reflect-metadata";
import { createPrivateKey, KeyObject, randomBytes, webcrypto } from "node:crypto";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";
import { Failure } from "../../../core/failure.ts";
import { decrypt, encrypt } from "../../keys/cipher.ts";
import type { Keyring } from "../../keys/keyring.ts";
import type { Store } from "../../store/store.ts";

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
      .values({ id: 1, cert, key: encrypt(data, key, CONTEXT), pinned_url: "" })
      .returningAll()
      .executeTakeFirstOrThrow();
  });
  const key = decrypt(data, row.key, CONTEXT);
  if (!key) throw new Failure("STATE_DAMAGED", "The key of the hub's CA is damaged.", { remedy: "Restore a backup." });
  return { ...(await issueServerCertificate({ cert: row.cert, key }, hosts, nowMs)), ca: row.cert };
}

// The certificate library needs this loaded before it.

/** In PEM. */
export interface CertifiedKey {
  readonly cert: string;
  readonly key: string;
}

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 86_400_000;
const AUTHORITY_DAYS = 30 * 365;
/** Issued anew at every start, and long enough for a hub that never restarts. */
const SERVER_DAYS = 10 * 365;

function newKeys(): Promise<webcrypto.CryptoKeyPair> {
  return webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
}

/** Valid from yesterday, for nodes whose clocks are a little behind. */
function terms(nowMs: number, days: number): { serialNumber: string; notBefore: Date; notAfter: Date } {
  const serialNumber = `01${randomBytes(15).toString("hex")}`;
  return { serialNumber, notBefore: new Date(nowMs - DAY_MS), notAfter: new Date(nowMs + days * DAY_MS) };
}

function inPem(cert: x509.X509Certificate, key: webcrypto.CryptoKey): CertifiedKey {
  return {
    cert: `${cert.toString("pem")}\n`,
    key: KeyObject.from(key).export({ type: "pkcs8", format: "pem" }).toString(),
  };
}

export async function createAuthority(nowMs: number): Promise<CertifiedKey> {
  const keys = await newKeys();
  const cert = await x509.X509CertificateGenerator.createSelfSigned({
    ...terms(nowMs, AUTHORITY_DAYS),
    name: `CN=tugd hub CA ${randomBytes(4).toString("hex")}`,
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return inPem(cert, keys.privateKey);
}

export async function issueServerCertificate(
  authority: CertifiedKey,
  hosts: readonly string[],
  nowMs: number,
): Promise<CertifiedKey> {
  const issuer = new x509.X509Certificate(authority.cert);
  const der = createPrivateKey(authority.key).export({ type: "pkcs8", format: "der" });
  const keys = await newKeys();
  const cert = await x509.X509CertificateGenerator.create({
    ...terms(nowMs, SERVER_DAYS),
    subject: "CN=tugd hub",
    issuer: issuer.subject,
    publicKey: keys.publicKey,
    signingKey: await webcrypto.subtle.importKey("pkcs8", der, ALGORITHM, false, ["sign"]),
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension(hosts.map((value) => ({ type: isIP(value) ? "ip" : "dns", value }))),
      await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
    ],
  });
  return inPem(cert, keys.privateKey);
}
