import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { say, shown } from "./install.mjs";

export const projectDir = fileURLToPath(new URL("../..", import.meta.url));

const readJson = (path) => JSON.parse(readFileSync(join(projectDir, path), "utf8"));

function hasLockedDependencies() {
  const { packages } = readJson("package-lock.json");
  const { dependencies, devDependencies } = packages[""];
  return Object.keys({ ...dependencies, ...devDependencies }).every((name) => {
    const manifest = `node_modules/${name}/package.json`;
    return (
      existsSync(join(projectDir, manifest)) && readJson(manifest).version === packages[`node_modules/${name}`].version
    );
  });
}

function step(argv) {
  if (shown(argv, { cwd: projectDir })) return;
  say(`\`${argv.join(" ")}\` failed.`);
  process.exit(1);
}

/** Takes a fresh clone to a built one. */
export function prepareCheckout() {
  if (!hasLockedDependencies()) {
    say("Installing the npm dependencies.");
    step(["npm", "install", "--no-save", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"]);
  }
  step([process.execPath, "packaging/build.mjs"]);
}
