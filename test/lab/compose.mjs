import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { program, searchPath } from "./components.mjs";

/** The oldest Compose that tugd supports, and the newest that there is. */
export const composeVersions = ["2.26", "newest"];

export const composeBinary = (version = "newest") => program(`compose-${version}`);

/** Links one Compose into `dir`, and gives the variables under which both its spellings find that one. */
export function linkCompose(dir, version) {
  for (const folder of ["bin", "docker-config/cli-plugins"]) {
    mkdirSync(join(dir, folder), { recursive: true });
    symlinkSync(composeBinary(version), join(dir, folder, "docker-compose"));
  }
  return { PATH: [join(dir, "bin"), ...searchPath()].join(":"), DOCKER_CONFIG: join(dir, "docker-config") };
}
