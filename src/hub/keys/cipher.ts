import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";

const ALGORITHM = "aes-256-gcm";
const FORMAT = "1";
const IV_BYTES = 12;
const TAG_BYTES = 16;

export interface Sealed {
  /** The nonce, then the tag. */
  readonly seal: Uint8Array;
  readonly data: Uint8Array;
}

/** `context` says where the bytes belong, so that they cannot be moved to another row and be read there. */
export function encryptBytes(key: Buffer, bytes: Uint8Array, context: string): Sealed {
  const iv = randomBytes(IV_BYTES);
  const cipher = createCipheriv(ALGORITHM, key, iv).setAAD(Buffer.from(context));
  const data = cipher.update(bytes);
  cipher.final();
  return { seal: Buffer.concat([iv, cipher.getAuthTag()]), data };
}

/** `undefined` with another key or context, or when anything was altered. */
export function decryptBytes(key: Buffer, { seal, data }: Sealed, context: string): Buffer | undefined {
  try {
    const cipher = createDecipheriv(ALGORITHM, key, seal.subarray(0, IV_BYTES), { authTagLength: TAG_BYTES });
    const bytes = cipher.setAAD(Buffer.from(context)).setAuthTag(seal.subarray(IV_BYTES)).update(data);
    cipher.final();
    return bytes;
  } catch {
    return undefined;
  }
}

export function encrypt(key: Buffer, text: string, context: string): string {
  const { seal, data } = encryptBytes(key, Buffer.from(text), context);
  const parts = [seal.subarray(0, IV_BYTES), seal.subarray(IV_BYTES), data];
  return [FORMAT, ...parts.map((part) => Buffer.from(part).toString("base64url"))].join(".");
}

export function decrypt(key: Buffer, sealed: string, context: string): string | undefined {
  const [format, ...parts] = sealed.split(".");
  const [iv, tag, data] = parts.map((part) => Buffer.from(part, "base64url"));
  if (format !== FORMAT || !iv || !tag || !data) return undefined;
  return decryptBytes(key, { seal: Buffer.concat([iv, tag]), data }, context)?.toString();
}
