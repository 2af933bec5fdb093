// The build puts this module in the place of the product's, which it calls once for each content of a file.
import { JOURNAL } from "../../../src/node/stack/state/journal.ts";
import type { Disk } from "../../../src/platform/disk.ts";
import * as real from "../../../src/platform/stored-file.ts";

export * from "../../../src/platform/stored-file.ts";

/** A simulated file gives the very same bytes until it is written again. */
const parsed = new WeakMap<Buffer, { format: object; value: unknown }>();

/** A reader may change what it gets. */
function copyOf(value) {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(copyOf);
  if (Object.getPrototypeOf(value) !== Object.prototype) throw new Error("A stored format gives more than JSON");
  const copy = { ...value };
  for (const key in copy) if (typeof copy[key] === "object") copy[key] = copyOf(copy[key]);
  return copy;
}

/** Nobody may change a journal or a release, so all readers get the same one. */
const isShared = (path: string, format: object) => format === JOURNAL || path.endsWith("/release.json");

function frozen(value) {
  if (typeof value !== "object" || value === null) return value;
  for (const key in value) frozen(value[key]);
  return Object.freeze(value);
}

function parsingOnce(read: typeof real.peekStored) {
  return async (disk: Disk, path: string, format: real.StoredFormat<unknown>) => {
    const bytes = await disk.read(path);
    if (!bytes) return undefined;
    if (parsed.get(bytes)?.format !== format) {
      const value = await read({ ...disk, read: async () => bytes }, path, format);
      parsed.set(bytes, { format, value: isShared(path, format) ? frozen(value) : value });
    }
    const { value } = parsed.get(bytes);
    return Object.isFrozen(value) ? value : copyOf(value);
  };
}

export const peekStored = parsingOnce(real.peekStored);
export const readStored = parsingOnce(real.readStored);
