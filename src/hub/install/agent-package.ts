import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";
import { gzipSync } from "node:zlib";
import { writeTar } from "../../bundle/archive.ts";
import type { Entry } from "../../bundle/types.ts";
import { sha256 } from "../../core/canonical-json.ts";
import { collect } from "../../core/chunks.ts";
import { Failure } from "../../core/failure.ts";

export interface AgentPackage {
  readonly archive: Buffer;
  readonly sha256: string;
}

/** Packs what a node needs from the hub's own installation. Hubs of one version give the same bytes. */
export async function packAgent(): Promise<AgentPackage> {
  const archive = gzipSync(await collect(writeTar(filesForNodes(installDirAbove(__dirname)))));
  return { archive, sha256: sha256(archive) };
}

async function* filesForNodes(installDir: string): AsyncGenerator<Entry> {
  for (const folder of ["dist", "systemd"]) {
    for (const name of (await readdir(join(installDir, folder))).filter(isForNodes).sort()) {
      const path = `${folder}/${name}`;
      const bytes = await readFile(join(installDir, path));
      const content = () => Readable.from(bytes);
      yield { kind: "file", path, executable: path === "dist/tugd.cjs", size: bytes.length, content };
    }
  }
}

function installDirAbove(dir: string): string {
  if (existsSync(join(dir, "systemd/tugd-agent.service"))) return dir;
  if (dirname(dir) !== dir) return installDirAbove(dirname(dir));
  throw new Failure("NOT_FOUND", "This hub was installed without its systemd folder, so it has no agent to hand out.", {
    remedy: "Install the hub from the npm package or the .deb.",
  });
}

function isForNodes(name: string): boolean {
  return /\.(cjs|service|socket|timer)$/.test(name) && !name.includes("hub");
}
