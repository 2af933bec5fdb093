import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import { Header } from "tar";
import { Failure } from "../../core/failure.ts";

export interface AgentPackage {
  readonly archive: Buffer;
  readonly sha256: string;
}

const BLOCK_BYTES = 512;

/** Packs what a node needs from the hub's own installation. Hubs of one version give the same bytes. */
export async function packAgent(): Promise<AgentPackage> {
  const installDir = installDirAbove(__dirname);
  const blocks: Buffer[] = [];
  for (const folder of ["dist", "systemd"]) {
    for (const name of (await readdir(join(installDir, folder))).filter(isForNodes).sort()) {
      blocks.push(...entry(`${folder}/${name}`, await readFile(join(installDir, folder, name))));
    }
  }
  const archive = gzipSync(Buffer.concat([...blocks, Buffer.alloc(2 * BLOCK_BYTES)]));
  return { archive, sha256: createHash("sha256").update(archive).digest("hex") };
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

function entry(path: string, content: Buffer): Buffer[] {
  const header = Buffer.alloc(BLOCK_BYTES);
  const mode = path === "dist/tugd.cjs" ? 0o755 : 0o644;
  new Header({ path, type: "File", mode, uid: 0, gid: 0, size: content.length, mtime: new Date(0) }).encode(header);
  return [header, content, Buffer.alloc((BLOCK_BYTES - (content.length % BLOCK_BYTES)) % BLOCK_BYTES)];
}
