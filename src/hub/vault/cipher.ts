import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";

const ALGORITHM = "aes-256-gcm";
const FORMAT = "1";

/** `context` says where the text belongs, so that it cannot be moved to another row and be read there. */
export function encrypt(key: Buffer, text: string, context: string): string {
  const iv = randomBytes(12);
  const cipher = createCipheriv(ALGORITHM, key, iv).setAAD(Buffer.from(context));
  const body = Buffer.concat([cipher.update(text), cipher.final()]);
  return [FORMAT, ...[iv, cipher.getAuthTag(), body].map((part) => part.toString("base64url"))].join(".");
}

/** `undefined` with another key or context, or when the text was altered. */
export function decrypt(key: Buffer, sealed: string, context: string): string | undefined {
  const [format, ...parts] = sealed.split(".");
  const [iv, tag, body] = parts.map((part) => Buffer.from(part, "base64url"));
  if (format !== FORMAT || !iv || !tag || !body) return undefined;
  try {
    const cipher = createDecipheriv(ALGORITHM, key, iv, { authTagLength: 16 }).setAAD(Buffer.from(context));
    return Buffer.concat([cipher.setAuthTag(tag).update(body), cipher.final()]).toString();
  } catch {
    return undefined;
  }
}
