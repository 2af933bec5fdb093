import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

// The SQLite driver is copied into dist/, and so is no dependency of the published package.
const shippedDevPackages = /(@photostructure\/sqlite|node-gyp-build)$/;

function licenceText(dir, declared) {
  if (declared === "Apache-2.0") return "License: Apache-2.0. See /usr/share/common-licenses/Apache-2.0.";
  const file = readdirSync(dir).find((name) => /^licen[sc]e/i.test(name));
  return file ? readFileSync(join(dir, file), "utf8").replaceAll("\r", "").trim() : `License: ${declared}`;
}

/** tugd's licence and those of the libraries that its bundles contain. */
export function copyright(root) {
  const { packages } = JSON.parse(readFileSync(join(root, "package-lock.json"), "utf8"));
  return Object.entries(packages)
    .filter(([path, { dev }]) => (!dev || shippedDevPackages.test(path)) && existsSync(join(root, path)))
    .map(([path, { name = path.split("node_modules/").at(-1), version, license }]) => {
      return `== ${name} ${version} ==\n\n${licenceText(join(root, path), license)}\n`;
    })
    .join("\n");
}
