import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const projectDir = fileURLToPath(new URL("..", import.meta.url));

const readJson = (path) => JSON.parse(readFileSync(join(projectDir, path), "utf8"));

function hasLockedDependencies() {
  const { packages } = readJson("package-lock.json");
  const { dependencies, devDependencies } = packages[""];
  return Object.keys({ ...dependencies, ...devDependencies }).every((name) => {
    const path = `node_modules/${name}`;
    return (
      existsSync(join(projectDir, path, "package.json")) &&
      readJson(`${path}/package.json`).version === packages[path].version
    );
  });
}

/** Installs the npm dependencies, unless the locked versions are there. */
export function installDependencies() {
  if (hasLockedDependencies()) return;
  console.error("Installing the npm dependencies.");
  // Scripts inherit npm's settings: under `npm install -g` or `npm pack --dry-run`, those would apply here too.
  const local = ["--global=false", "--location=project", "--dry-run=false", `--prefix=${projectDir}`, "--include=dev"];
  const args = ["install", ...local, "--no-save", "--ignore-scripts", "--no-audit", "--no-fund"];
  if (spawnSync("npm", args, { cwd: projectDir, stdio: ["ignore", 2, 2] }).status === 0) return;
  console.error("The npm dependencies could not be installed.");
  process.exit(1);
}
