import { createHmac, createPublicKey, randomBytes, timingSafeEqual, verify } from "node:crypto";
import { PROOF_HEADERS, statements } from "../../../protocol/credentials.ts";
import type { HubRequest } from "../../http/route.ts";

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
