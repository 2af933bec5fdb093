import { Agent } from "node:https";
import { rootCertificates } from "node:tls";
import * as acme from "acme-client";
import type { CertifiedKey } from "./own-certificate.ts";

export interface AcmeSettings {
  readonly directory: string;
  /** The one name that the certificate is for. */
  readonly name: string;
  readonly email?: string | undefined;
  /** A private CA, which the directory may be under. */
  readonly ca?: string | undefined;
  /** Where the CA's calls to port 80 arrive. Without it, the hub proves its name on its own port, which is 443. */
  readonly http?: { readonly host: string; readonly port: number } | undefined;
}

/** What a hub must show while the CA checks the name. */
export type Proof =
  | { readonly type: "http-01"; readonly token: string; readonly answer: string }
  | ({ readonly type: "tls-alpn-01" } & CertifiedKey);

const REQUEST_MS = 30_000;
/** About a minute, for each thing that the CA has to do. */
const POLLING = { backoffMin: 250, backoffMax: 4000, backoffAttempts: 18 };

export async function newKey(): Promise<string> {
  return String(await acme.crypto.createPrivateEcdsaKey());
}

export async function orderCertificate(
  { directory, name, email, ca, http }: AcmeSettings,
  accountKey: string,
  show: (proof: Proof) => Promise<void>,
): Promise<CertifiedKey> {
  Object.assign(acme.axios.defaults, {
    timeout: REQUEST_MS,
    httpsAgent: ca && new Agent({ ca: [...rootCertificates, ca] }),
  });
  // It would otherwise sleep through a rate limit, which can be days.
  Object.assign(Reflect.get(acme.axios.defaults, "acmeSettings"), { retryMaxAttempts: 0 });
  const type = http ? "http-01" : "tls-alpn-01";
  const key = await newKey();
  const [, csr] = await acme.crypto.createCsr({ altNames: [name] }, key);
  const client = new acme.Client({ directoryUrl: directory, accountKey, ...POLLING });
  // For an account that exists this is an update, and a CA may refuse one that has no `contact`.
  await client.createAccount({ termsOfServiceAgreed: true, contact: email ? [`mailto:${email}`] : [] });
  const cert = await client.auto({
    csr,
    challengePriority: [type],
    // Many a host cannot reach its own public address.
    skipChallengeVerification: true,
    async challengeCreateFn(authorization, challenge, answer) {
      if (challenge.type !== (type as string)) throw new Error(`it does not offer the challenge ${type}`);
      if (type === "http-01") return show({ type, token: challenge.token, answer });
      const [proofKey, proofCert] = await acme.crypto.createAlpnCertificate(authorization, answer, await newKey());
      return show({ type, key: String(proofKey), cert: String(proofCert) });
    },
    challengeRemoveFn: async () => undefined,
  });
  return { cert, key };
}
