// A stack that reaches outside its folder is packed with the folders above it, and `folder` says where it lies among
// them. Its data is known by keys that start at its own folder, so that none moves when that reach changes.
import { posix } from "node:path";
import { ENV_FILE } from "./env-template.ts";
import { cleanRelative, isWithin } from "./paths.ts";

export interface Placed {
  /** The stack's folder in its bundle. Absent when that is the bundle's root. */
  readonly folder?: string | undefined;
}

/** `.tugd-up-2/x` stands for `../../x`: a key must stay beneath the stack's data. */
const ABOVE = /^\.tugd-up-([1-9]\d{0,2})(?=\/|$)/;

export function isAbove(key: string): boolean {
  return ABOVE.test(key);
}

/** The key for a path as an author writes it; `undefined` when it is absolute. */
export function dataKey(written: string): string | undefined {
  const path = `${posix.normalize(written).replace(/(.)\/$/, "$1")}/`;
  const up = /^(\.\.\/)*/.exec(path)?.[0] ?? "";
  return cleanRelative(up ? `.tugd-up-${up.length / 3}/${path.slice(up.length)}` : written);
}

/** A key as an author writes it: `./pgdata` or `../media`. */
export function writtenPath(key: string): string {
  return isAbove(key) ? key.replace(ABOVE, (_, levels) => "../".repeat(Number(levels)).slice(0, -1)) : `./${key}`;
}

export function dataKeyOf({ folder }: Placed, bundlePath: string): string {
  return folder ? (dataKey(posix.relative(`/${folder}`, `/${bundlePath}`)) ?? "") : bundlePath;
}

/** A key that leads above the bundle's root gives a path that no bundle has. */
export function bundlePathOf({ folder }: Placed, key: string): string {
  return folder ? (cleanRelative(posix.join(folder, writtenPath(key))) ?? key) : key;
}

/** Where a node puts the `.env` that it renders. */
export function envPathOf({ folder = "" }: Placed): string {
  return posix.join(folder, ENV_FILE);
}

/** In a folder above the stack's own, the next one on the way there. */
export function stepDown({ folder = "" }: Placed, path: string): string | undefined {
  if (path === folder || !isWithin(folder, path)) return undefined;
  return folder.split("/", path === "" ? 1 : path.split("/").length + 1).join("/");
}
