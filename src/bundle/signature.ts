import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject, sign, verify } from "node:crypto";
import { z } from "zod";
import { attempt } from "../core/attempt.ts";
import { canonicalJson } from "../core/canonical-json.ts";
import { decodeText } from "../core/decode.ts";
import { Failure } from "../core/failure.ts";
import { PUBLIC_KEY } from "../core/names.ts";
import type { Disk } from "../platform/disk.ts";
import { invalidBundle } from "./limits.ts";

/** Not part of the sha, so that signing a bundle, or signing it anew, does not make it another one. */
export const SIGNATURE_FILE = "bundle.sig";
/** Lets packing recognise a key that was left in a stack's folder. PEM readers skip it. */
export const KEY_FILE_HEADING = "tugd signing key: keep it private";
const KEY_PREFIX = "ed25519:";

const signatureSchema = z.object({
  format: z.literal(1),
  public_key: z.string().regex(PUBLIC_KEY),
  signature: z.base64url(),
});
export type Signature = z.output<typeof signatureSchema>;

export interface Signed {
  readonly sha: string;
  readonly stack: string;
}

export function generateSigningKey(): { readonly keyFile: string; readonly publicKey: string } {
  const { privateKey } = generateKeyPairSync("ed25519");
  const pem = privateKey.export({ type: "pkcs8", format: "pem" });
  return { keyFile: `${KEY_FILE_HEADING}\n${pem}`, publicKey: publicKeyOf(privateKey) };
}

export async function readSigningKey(
  disk: Disk,
  path: string,
  remedy = "Make a signing key with `tugd keygen -o FILE`.",
): Promise<KeyObject> {
  const content = await disk.read(path);
  const key = content && attempt(() => createPrivateKey(decodeText(content)));
  if (key?.asymmetricKeyType === "ed25519") return key;
  throw new Failure("INPUT_INVALID", `${path} ${content ? "is not an Ed25519 private key" : "does not exist"}.`, {
    remedy,
  });
}

export function signBundle(signed: Signed, key: KeyObject): Signature {
  return { format: 1, public_key: publicKeyOf(key), signature: sign(null, message(signed), key).toString("base64url") };
}

/** `undefined` for a signature that is not one of this bundle, which is then as good as unsigned. */
export function checkSignature(bytes: Buffer, signed: Signed): Signature | undefined {
  const { data } = signatureSchema.safeParse(attempt(() => JSON.parse(bytes.toString())));
  if (!data) throw invalidBundle(`${SIGNATURE_FILE} is damaged.`);
  return isSignedBy(data.public_key, message(signed), data.signature) ? data : undefined;
}

export function isSignedBy(publicKey: string, bytes: Buffer, signature: string): boolean {
  const key = { kty: "OKP", crv: "Ed25519", x: publicKey.slice(KEY_PREFIX.length) };
  return attempt(() => verify(null, bytes, { key, format: "jwk" }, Buffer.from(signature, "base64url"))) === true;
}

export function publicKeyOf(privateKey: KeyObject): string {
  return `${KEY_PREFIX}${createPublicKey(privateKey).export({ format: "jwk" }).x}`;
}

function message({ sha, stack }: Signed): Buffer {
  return Buffer.from(canonicalJson({ purpose: "tugd-bundle", sha, stack }));
}
