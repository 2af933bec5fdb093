import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { attempt } from "../core/attempt.ts";
import { MANIFEST_FILE, type PackageManifest, packageManifestSchema } from "../protocol/packages.ts";

/** Each holds `versions/<name>/`, and the link `current` to one of them. Apart, so that an agent's upgrade moves no hub. */
export const KIT_HOME = "/usr/local/lib/tugd";
export const HUB_HOME = "/usr/local/lib/tugd-hub";
const APT_HOME = "/usr/lib/tugd";

export interface Installation {
  /** The real folder that holds `dist` and `systemd`. */
  readonly root: string;
  /** `folder` is a clone, a tarball that was only unpacked, or the hub's own copy. */
  readonly origin: "kit" | "apt" | "npm" | "folder";
  /** Absent when it runs on the host's Node. */
  readonly manifest?: PackageManifest | undefined;
}

/** Where the running tugd came from, told by where its files lie. */
export function installationAt(root = rootAbove(__dirname)): Installation {
  const manifest = attempt(() =>
    packageManifestSchema.parse(JSON.parse(readFileSync(join(root, MANIFEST_FILE), "utf8"))),
  );
  return { root, origin: originOf(root), manifest };
}

function originOf(root: string): Installation["origin"] {
  if (dirname(root) === `${KIT_HOME}/versions`) return "kit";
  if (root === APT_HOME) return "apt";
  return root.includes("/node_modules/") ? "npm" : "folder";
}

function rootAbove(start: string): string {
  for (let dir = start; dir !== dirname(dir); dir = dirname(dir)) {
    if (existsSync(join(dir, "systemd/tugd-agent.service"))) return dir;
  }
  return dirname(start);
}
