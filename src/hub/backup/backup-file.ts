import { createHash } from "node:crypto";
import { open } from "node:fs/promises";
import { Failure } from "../../core/failure.ts";
import { systemDisk } from "../../platform/disk.ts";

// A backup as a file. The offsets are those of SQLite's header.

const HEADER_BYTES = 100;
const PAGE_SIZE_AT = 16;
const WRITE_MODE_AT = 18;
const PAGE_COUNT_AT = 28;
/** The two fields that SQLite leaves to the application. Its own check does not notice a changed value in a row. */
const CHECKSUM_AT = 60;
const MARK_AT = 68;
const MARK = Buffer.from("tugd");
const MAGIC = "SQLite format 3\0";

async function headerOf(file: string): Promise<Buffer> {
  for await (const start of systemDisk.stream(file)) return Buffer.from(start.subarray(0, HEADER_BYTES));
  return Buffer.alloc(0);
}

/** By its header: SQLite's, and not in the write-ahead mode of a hub's live database. */
export async function isBackupFile(file: string): Promise<boolean> {
  const header = await headerOf(file);
  return header.toString("latin1").startsWith(MAGIC) && header[WRITE_MODE_AT] === 1;
}

async function checksumOf(file: string): Promise<Buffer> {
  const hash = createHash("sha256");
  for await (const chunk of (await open(file)).createReadStream({ start: HEADER_BYTES })) hash.update(chunk);
  return hash.digest().subarray(0, 4);
}

export async function addChecksum(file: string): Promise<void> {
  const checksum = await checksumOf(file);
  const handle = await open(file, "r+");
  try {
    await handle.write(checksum, 0, checksum.length, CHECKSUM_AT);
    await handle.write(MARK, 0, MARK.length, MARK_AT);
    await handle.sync();
  } finally {
    await handle.close();
  }
}

/** The backups of tugd 0.1 have no checksum. */
export async function isAltered(file: string): Promise<boolean> {
  const header = await headerOf(file);
  const field = (at: number): Buffer => header.subarray(at, at + 4);
  return field(MARK_AT).equals(MARK) && !field(CHECKSUM_AT).equals(await checksumOf(file));
}

/** `name` is what the operator calls `file`. */
export async function requireUncut(file: string, name: string): Promise<void> {
  const header = await headerOf(file);
  if (!MAGIC.startsWith(header.toString("latin1", 0, MAGIC.length))) throw notABackup(name);
  const size = (await systemDisk.stat(file))?.size ?? 0;
  const whole =
    size < HEADER_BYTES ? undefined : header.readUInt16BE(PAGE_SIZE_AT) * header.readUInt32BE(PAGE_COUNT_AT);
  if (whole !== undefined && size >= whole) return;
  const has = whole === undefined ? `only ${size}` : `${size} of its ${whole}`;
  throw new Failure("INPUT_INVALID", `${name} is cut short: it has ${has} bytes.`, {
    remedy: "Copy it again, or use another backup.",
  });
}

export function notABackup(name: string): Failure {
  return new Failure("INPUT_INVALID", `${name} is damaged, or is not a backup of a hub.`, {
    remedy: "Give a file that `tugd hub backup` wrote, unpacked if it was compressed.",
  });
}
