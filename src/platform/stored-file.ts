import type { z } from "zod";
import { attempt } from "../core/attempt.ts";
import { jsonSize } from "../core/canonical-json.ts";
import { Failure, isFailure } from "../core/failure.ts";
import type { Disk } from "./disk.ts";

/** A JSON file of tugd's own. On disk it also has `format`, its version. */
export interface StoredFormat<T> {
  readonly version: number;
  readonly schema: z.ZodType<T>;
  /**
   * By each earlier version: its content as the next version has it. A file is upgraded in memory whenever it is read,
   * and on disk when it is next written, so a look never changes anything.
   */
  readonly upgrades?: Readonly<Record<number, (older: Content) => Content>>;
}

type Content = Record<string, unknown>;

/** Deeper than anything that tugd writes, and not so deep that working on it overflows the stack. */
const MAX_DEPTH = 500;

/** Reads without changing anything: `undefined` when absent, STATE_DAMAGED or STATE_TOO_NEW when unusable. */
export async function peekStored<T>(disk: Disk, path: string, format: StoredFormat<T>): Promise<T | undefined> {
  const bytes = await disk.read(path);
  if (!bytes) return undefined;
  const { format: version, ...content } = parseObject(bytes);
  if (typeof version === "number" && version > format.version) {
    throw new Failure("STATE_TOO_NEW", `${path} has format ${version}; this tugd reads up to ${format.version}.`, {
      remedy: "Install the newer tugd that wrote it.",
    });
  }
  const parsed = attempt(() => format.schema.safeParse(upgraded(content, version, format)));
  if (parsed?.success) return parsed.data;
  throw new Failure("STATE_DAMAGED", `${path} is damaged.`, { remedy: "The next `tugd tick` sets it aside." });
}

function upgraded<T>(content: Content, version: unknown, format: StoredFormat<T>): Content | undefined {
  if (version === format.version) return content;
  if (typeof version !== "number") return undefined;
  const upgrade = format.upgrades?.[version];
  return upgrade && upgraded(upgrade(content), version + 1, format);
}

/** Like `peekStored`, but a damaged file is set aside and named, so the next read finds none. Hold its lock. */
export async function readStored<T>(disk: Disk, path: string, format: StoredFormat<T>): Promise<T | undefined> {
  try {
    return await peekStored(disk, path, format);
  } catch (error) {
    if (!isFailure(error, "STATE_DAMAGED")) throw error;
    throw new Failure("STATE_DAMAGED", `${path} was damaged and is set aside as ${await setAside(disk, path)}.`, {
      remedy: "What runs was not touched. Check the disk, then run the command again.",
    });
  }
}

export async function setAside(disk: Disk, path: string): Promise<string> {
  let count = 1;
  while (await disk.stat(`${path}.damaged-${count}`)) count++;
  await disk.rename(path, `${path}.damaged-${count}`);
  return `${path}.damaged-${count}`;
}

export function writeStored<T extends object>(
  disk: Disk,
  path: string,
  format: StoredFormat<T>,
  value: T,
): Promise<void> {
  return disk.write(path, `${JSON.stringify({ format: format.version, ...value }, null, 1)}\n`);
}

function parseObject(bytes: Buffer): Content {
  const text = attempt(() => bytes.toString()) ?? "";
  const json = jsonSize(text).depth <= MAX_DEPTH && attempt(() => JSON.parse(text));
  return json && typeof json === "object" && !Array.isArray(json) ? json : {};
}
