import { readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";

function licenceText(dir, declared) {
  if (declared === "Apache-2.0") return "License: Apache-2.0. See /usr/share/common-licenses/Apache-2.0.";
  const file = readdirSync(dir).find((name) => /^licen[sc]e/i.test(name));
  if (!file) return `License: ${declared}`;
  const text = readFileSync(join(dir, file), "utf8").replaceAll("\r", "");
  // Where a library offers the GPL as an alternative, tugd takes the other licence.
  return (/ OR GPL/.test(declared) ? text.split(/^\s*GNU GENERAL PUBLIC LICENSE/m)[0] : text).trim();
}

/** tugd's licence and those of the libraries that esbuild's `results` were made from. */
export function copyright(root, results) {
  const inputs = results.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const libraries = inputs.flatMap((path) => /^[^:]*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
  return [".", ...new Set(libraries.sort())]
    .map((path) => {
      const dir = resolve(root, path);
      const { name, version, license } = JSON.parse(readFileSync(join(dir, "package.json"), "utf8"));
      return `== ${name} ${version} ==\n\n${licenceText(dir, license)}\n`;
    })
    .join("\n");
}
