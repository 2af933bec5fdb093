import { createHash } from "node:crypto";
import { gzipSync } from "node:zlib";
import { writeTar } from "../../src/bundle/archive.ts";
import { collect } from "../../src/core/chunks.ts";
import { VERSION } from "../../src/core/version.ts";

/** The files of a package that is whole, but holds no program. `mark` tells builds apart. */
export function smallFiles({ mark = "", ...facts }: Record<string, string> = {}): Record<string, string> {
  const build = createHash("sha256").update(mark).digest("hex");
  return {
    "manifest.json": JSON.stringify({ version: VERSION, arch: "x64", node: "24.0.0", build, ...facts }),
    "bin/tugd": "#!/bin/sh\n",
    "runtime/node": "#!/bin/sh\n",
    "dist/tugd.cjs": "",
    "systemd/tugd-agent.service": "",
  };
}

/** `more` are entries as `writeTar` takes them. */
export async function archiveOf(files: Record<string, string | undefined>, more: object[] = []): Promise<Buffer> {
  async function* entries() {
    for (const [path, text] of Object.entries(files).filter(([, text]) => text !== undefined)) {
      const [size, executable] = [Buffer.byteLength(text), text.startsWith("#!")];
      yield { kind: "file", path: `tugd/${path}`, size, executable, content: () => [Buffer.from(text)] };
    }
    yield* more;
  }
  return gzipSync(await collect(writeTar(entries())));
}

export const smallPackage = (facts?: Record<string, string>) => archiveOf(smallFiles(facts));
