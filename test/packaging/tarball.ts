import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { program } from "../lab/components.mjs";
import { must, projectDir, tempDir } from "../lab/index.ts";

export const distScript = join(projectDir, "packaging/dist.mjs");

/** The path of the package that `npm run dist` makes of dist/ and the machine's Node. A run builds it once; leave it as it is. */
export async function builtPackage(): Promise<string> {
  const out = join(process.env.TUGD_LAB_RUN_DIR ?? tempDir(), "package");
  const build = [process.execPath, distScript, "--node", program("whole-node"), "--out", out];
  mkdirSync(out, { recursive: true });
  await must(["flock", out, "sh", "-c", 'ls "$0"/*.tar.gz || exec "$@"', out, ...build]);
  return join(out, readdirSync(out).find((name) => name.endsWith(".tar.gz")) as string);
}

/** Unpacks it, and gives the folder that holds bin/tugd. */
export async function unpackedPackage(dir = tempDir()): Promise<string> {
  mkdirSync(dir, { recursive: true });
  await must(["tar", "-xzf", await builtPackage(), "-C", dir, "--strip-components=1"]);
  return dir;
}

/** A small real program that passes for a Node of that version, with ELF's number for arm64 or x64. */
export function standIn(version: string, machine = 183): Buffer {
  const bytes = Buffer.concat([readFileSync("/bin/true"), Buffer.from(`node.js/v${version}\0`)]);
  bytes.writeUInt16LE(machine, 18);
  return bytes;
}

export function fileOf(content: Buffer | string): string {
  const path = join(tempDir(), "program");
  writeFileSync(path, content);
  return path;
}
