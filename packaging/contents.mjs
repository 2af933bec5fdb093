// What the tarball holds. The .deb holds the same, in /usr/lib/tugd.
import { createHash } from "node:crypto";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { projectDir as root } from "./checkout.mjs";
import { Refusal } from "./command.mjs";
import { downloadNode, NODE_MIRROR, nodeAt, programAt } from "./runtime.mjs";

const ARCHITECTURES = { x64: "x64", amd64: "x64", x86_64: "x64", arm64: "arm64", aarch64: "arm64" };
const PROGRAM = /^(#!|.ELF)/;

export const CONTENT_USAGE =
  "[--node PATH | --node-version VERSION] [--mirror URL] [--arch x64|arm64] [--restic PATH] [--out DIR]";
export const contentOptions = {
  node: { type: "string" },
  "node-version": { type: "string" },
  mirror: { type: "string", default: process.env.NODEJS_ORG_MIRROR || NODE_MIRROR },
  arch: { type: "string", default: process.arch },
  restic: { type: "string" },
  out: { type: "string", default: "." },
};

export const read = (path) => readFileSync(join(root, path));
export const copies = (from, to, paths) =>
  Object.fromEntries(paths.map((path) => [join(to, path), read(join(from, path))]));
export const buildDate = () => new Date(Number(process.env.SOURCE_DATE_EPOCH) * 1000 || Date.now());

export function filesUnder(dir) {
  if (!existsSync(join(root, dir))) return [];
  return readdirSync(join(root, dir), { recursive: true }).filter((path) => statSync(join(root, dir, path)).isFile());
}

function programFiles(arch) {
  const addon = new RegExp(`/linux-${arch}/.*\\.glibc\\.node$`);
  return filesUnder("dist").filter((path) => path.endsWith(".cjs") || addon.test(path));
}

function runtimeFor(flags, arch) {
  const wanted = flags["node-version"];
  if (flags.node === undefined) return downloadNode({ mirror: flags.mirror.replace(/\/+$/, ""), wanted, arch });
  if (wanted) throw new Refusal("--node and --node-version both choose the runtime.", "Give one of them.");
  return nodeAt(flags.node, arch);
}

/** Tells two builds of one version apart, however they are packed. */
function buildOf(files) {
  const hash = createHash("sha256");
  for (const path of Object.keys(files).sort()) hash.update(`${path}\0${files[path].length}\0`).update(files[path]);
  return hash.digest("hex");
}

/** The manifest, and each file by its path. */
export function contents(flags) {
  if (!Object.hasOwn(ARCHITECTURES, flags.arch)) {
    throw new Refusal(`There is no SQLite driver for ${flags.arch}.`, "Use --arch x64 or --arch arm64.");
  }
  const arch = ARCHITECTURES[flags.arch];
  const restic = flags.restic !== undefined && {
    "libexec/restic": programAt(flags.restic, arch),
    "licenses/restic.txt": read("packaging/tarball/restic-license.txt"),
  };
  const node = runtimeFor(flags, arch);
  const files = {
    "bin/tugd": read("packaging/tarball/tugd"),
    "runtime/node": node.program,
    ...copies("dist", "dist", programFiles(arch)),
    ...copies("systemd", "systemd", filesUnder("systemd")),
    ...restic,
    "licenses/tugd.txt": String(read("dist/copyright")).replaceAll(
      /\/usr\/share\/common-licenses\/(Apache-2\.0)/g,
      "$1.txt",
    ),
    "licenses/Apache-2.0.txt": read("node_modules/reflect-metadata/LICENSE"),
    "licenses/node.txt": node.licence,
  };
  const { version } = JSON.parse(read("package.json"));
  const manifest = { format: 1, version, arch, node: node.version, build: buildOf(files) };
  return { manifest, files: { "manifest.json": `${JSON.stringify(manifest, null, 2)}\n`, ...files } };
}

/** Writes `files` into a folder that lasts as long as `work`. */
export async function withTree(files, work) {
  const scratch = mkdtempSync(join(tmpdir(), "tugd-package-"));
  const tree = join(scratch, "tree");
  try {
    for (const [path, content] of Object.entries(files)) {
      const isProgram = PROGRAM.test(String(content.slice(0, 4))) && !path.endsWith(".node");
      mkdirSync(dirname(join(tree, path)), { recursive: true });
      writeFileSync(join(tree, path), content, { mode: isProgram ? 0o755 : 0o644 });
    }
    return await work(tree);
  } finally {
    rmSync(scratch, { recursive: true });
  }
}
