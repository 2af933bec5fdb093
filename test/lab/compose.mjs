import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { program, searchPath } from "./components.mjs";

/** The oldest Compose that tugd supports, and the newest that there is. */
export const composeVersions = ["2.26", "newest"];

export const composeBinary = (version = "newest") => program(`compose-${version}`);

/** A PATH with one Compose, the one other program that tugd runs, and no `docker`. */
export function standalonePath(dir, version) {
  const bin = join(dir, "standalone");
  mkdirSync(bin);
  symlinkSync(composeBinary(version), join(bin, "docker-compose"));
  symlinkSync(program("flock"), join(bin, "flock"));
  return bin;
}

/** Links one Compose into `dir`, and gives the variables under which both its spellings find that one. */
export function linkCompose(dir, version) {
  for (const folder of ["bin", "docker-config/cli-plugins"]) {
    mkdirSync(join(dir, folder), { recursive: true });
    symlinkSync(composeBinary(version), join(dir, folder, "docker-compose"));
  }
  return { PATH: [join(dir, "bin"), ...searchPath()].join(":"), DOCKER_CONFIG: join(dir, "docker-config") };
}
