// Builds tugd-<version>-linux-<arch>.tar.gz from dist/ and a Node runtime, and prints its path.
import { mkdirSync, renameSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { create } from "tar";
import { command } from "./command.mjs";
import { buildDate, CONTENT_USAGE, contentOptions, contents, withTree } from "./contents.mjs";

const TARGET_MB = 45;

await command(`npm run dist -- ${CONTENT_USAGE}`, contentOptions, async (flags) => {
  const { manifest, files } = contents(flags);
  const name = `tugd-${manifest.version}-linux-${manifest.arch}`;
  const output = resolve(flags.out, `${name}.tar.gz`);
  const partial = `${output}.${process.pid}`;
  mkdirSync(flags.out, { recursive: true });
  const options = { file: partial, prefix: name, gzip: true, portable: true, mtime: buildDate() };
  await withTree(files, (cwd) => create({ ...options, cwd }, Object.keys(files)));
  renameSync(partial, output);

  const sizeMb = statSync(output).size / 1e6;
  const excess = sizeMb > TARGET_MB ? ` That is more than the ${TARGET_MB} MB that a package should have.` : "";
  console.error(`${sizeMb.toFixed(1)} MB, with Node.js ${manifest.node}.${excess}`);
  return output;
});
