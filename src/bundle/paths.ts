import { posix } from "node:path";

// The kernel's own limits.
export const MAX_LINKS = 40;
const MAX_PATH_BYTES = 4095;
const MAX_NAME_BYTES = 255;

/** Whether the kernel can be asked about this path at all. */
export function isPossiblePath(path: string): boolean {
  if (path.includes("\0") || Buffer.byteLength(path) > MAX_PATH_BYTES) return false;
  return path.split("/").every((name) => Buffer.byteLength(name) <= MAX_NAME_BYTES);
}

/** A relative path without `.`, `..` or a final slash; `undefined` when it is absolute or leaves its root. */
export function cleanRelative(path: string): string | undefined {
  const clean = posix.normalize(path).replace(/(.)\/$/, "$1");
  if (clean.startsWith("/") || clean === ".." || clean.startsWith("../")) return undefined;
  return clean === "." ? "" : clean;
}

/** Whether `path` is `folder` or lies beneath it. Both are clean; the empty folder is a bundle's root. */
export function isWithin(path: string, folder: string): boolean {
  return folder === "" || folder === "/" || path === folder || path.startsWith(`${folder}/`);
}

/**
 * Where a relative path leads when links are followed as the kernel does it, which `normalize` cannot tell: with
 * `a -> .`, the path `a/..` is outside. `undefined` when it leaves the root at any step, or loops.
 */
export function followLinks(path: string, links: ReadonlyMap<string, string>): string | undefined {
  const reached: string[] = [];
  const ahead = path.split("/").reverse();
  let followed = 0;
  for (let part = ahead.pop(); part !== undefined; part = ahead.pop()) {
    if (part === "" || part === ".") continue;
    if (part === "..") {
      if (reached.pop() === undefined) return undefined;
      continue;
    }
    const parent = reached.at(-1);
    const next = parent === undefined ? part : `${parent}/${part}`;
    const target = links.get(next);
    if (target === undefined) reached.push(next);
    else if (target.startsWith("/") || ++followed > MAX_LINKS) return undefined;
    else ahead.push(...target.split("/").reverse());
  }
  return reached.at(-1) ?? "";
}

/** A name from a bundle, quoted and cut short for a message. */
export function quoted(name: string): string {
  return JSON.stringify(name.length > 200 ? `${name.slice(0, 200)}…` : name);
}
