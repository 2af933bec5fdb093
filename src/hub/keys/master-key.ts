import { createHash, randomBytes } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { decodeText } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import { systemDisk } from "../../platform/disk.ts";

export interface KeyPlace {
  readonly dataDir: string;
  readonly masterKeyFile?: string | undefined;
}

const MIN_CHARS = 32;
const RETIRED = ".until-";

export function masterKeyPath({ dataDir, masterKeyFile }: KeyPlace): string {
  return masterKeyFile ?? join(dataDir, "master.key");
}

export function randomKey(): string {
  return randomBytes(32).toString("base64");
}

export function keyIn(content: string | Uint8Array): Buffer | undefined {
  const text = decodeText(content).trim();
  return text.length >= MIN_CHARS ? createHash("sha256").update(text).digest() : undefined;
}

export async function readMasterKey(path: string, remedy: string): Promise<Buffer> {
  const content = await systemDisk.read(path);
  const key = content && keyIn(content);
  if (key) return key;
  const fault = content ? `has fewer than ${MIN_CHARS} characters` : "is missing";
  throw new Failure("CONFIG_INVALID", `The master key ${path} ${fault}.`, { remedy });
}

/** The files beside this one that hold the keys which it has replaced, the newest first. */
export async function retiredKeys(path: string): Promise<string[]> {
  const real = (await systemDisk.realPath(path)) ?? path;
  // The folder of a key that is handed in may not be open to listing.
  const names = await systemDisk.list(dirname(real)).catch((): string[] => []);
  const own = names.filter((name) => name.startsWith(basename(real) + RETIRED));
  return own.reverse().map((name) => join(dirname(real), name));
}

/** Puts `text` in the key's file, and gives the path at which the old key is kept. Owner and mode stay. */
export async function replaceMasterKey(path: string, text: string, nowMs: number): Promise<string> {
  const real = (await systemDisk.realPath(path)) ?? path;
  const [info, old] = [await systemDisk.stat(real), await systemDisk.read(real)];
  if (!info || !old) throw new Failure("CONFIG_INVALID", `The master key ${path} is missing.`);
  const staged = `${real}.new`;
  const put = async (to: string, content: string | Buffer): Promise<void> => {
    try {
      await systemDisk.write(staged, content, info.mode);
      // Root may be doing this for a hub that runs as another user.
      await systemDisk.chown(staged, info.uid, info.gid);
      await systemDisk.rename(staged, to);
    } finally {
      await systemDisk.remove(staged);
    }
  };
  const name = real + RETIRED + new Date(nowMs).toISOString().replace(/[-:]|\.\d+/g, "");
  let retired = name;
  for (let count = 2; await systemDisk.stat(retired); count++) retired = `${name}-${count}`;
  await put(retired, old);
  await put(real, text);
  return retired;
}
