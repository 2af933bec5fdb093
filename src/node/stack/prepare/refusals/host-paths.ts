import { basename, dirname, join, resolve } from "node:path";
import { isPossiblePath, isWithin, MAX_LINKS } from "../../../../bundle/paths.ts";
import type { Disk } from "../../../../platform/disk.ts";

const ENGINE_SOCKETS = ["/run/docker.sock", "/var/run/docker.sock", "/run/containerd/containerd.sock"];

export interface HostMount {
  readonly path: string;
  readonly writable: boolean;
}

/** Whether `allowed_host_paths` covers a mount. The engine's socket is never covered: it gives the whole host. */
export async function isAllowedHostPath(disk: Disk, allowed: readonly string[], mount: HostMount): Promise<boolean> {
  if (!isPossiblePath(mount.path)) return false;
  const written = resolve(mount.path);
  // `..` after a link leads elsewhere than it reads.
  if (!mount.path.startsWith("/") || mount.path.split("/").includes("..")) return false;
  // A container that may write beneath an allowed path can leave a link there that leads out of it.
  const real = await realPathOf(disk, written);
  if (real === undefined || [written, real].some(holdsEngineSocket)) return false;
  for (const entry of allowed) {
    if (mount.writable && entry.endsWith(":ro")) continue;
    const folder = await realPathOf(disk, resolve(entry.replace(/:r[ow]$/, "")));
    if (folder !== undefined && isWithin(real, folder)) return true;
  }
  return false;
}

function holdsEngineSocket(path: string): boolean {
  return /^(docker|containerd|podman)\.sock$/.test(basename(path)) || ENGINE_SOCKETS.some((at) => isWithin(at, path));
}

/** Also for a path that does not exist yet. `undefined` when it cannot be told. */
async function realPathOf(disk: Disk, path: string, linksLeft = MAX_LINKS): Promise<string | undefined> {
  const real = await disk.realPath(path).catch(() => null);
  if (real !== undefined || path === "/") return real ?? (path === "/" ? path : undefined);
  const parent = await realPathOf(disk, dirname(path), linksLeft);
  if (parent === undefined) return undefined;
  const target = await disk.readLink(path);
  if (target === undefined) return join(parent, basename(path));
  return linksLeft > 0 ? realPathOf(disk, resolve(parent, target), linksLeft - 1) : undefined;
}
