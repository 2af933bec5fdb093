import { cpSync, existsSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { program } from "../lab/components.mjs";
import { must, projectDir, tempDir } from "../lab/index.ts";

const sources = ["src", "packaging", "systemd", "docs", "examples", "test/lab", "package.json", "package-lock.json"];

/** A copy of the sources, so that a build in it cannot replace the dist/ that other tests are running. */
export function copyCheckout({ withDependencies = true } = {}): string {
  const dir = tempDir();
  for (const path of [...sources, "tsconfig.json", ".gitignore"].filter((path) => existsSync(join(projectDir, path)))) {
    cpSync(join(projectDir, path), join(dir, path), { recursive: true });
  }
  if (withDependencies) symlinkSync(join(projectDir, "node_modules"), join(dir, "node_modules"));
  return dir;
}

/** Builds the Debian package from the current dist/, and gives its path. Level 0 leaves it uncompressed. */
export function buildDeb({ out = tempDir(), revision = 1, node = program("whole-node"), level = 0 }): Promise<string> {
  const flags = ["--out", out, "--revision", String(revision), "--node", node];
  // xz takes a quarter of a minute over the runtime.
  const env = {
    ...process.env,
    TMPDIR: tempDir(),
    DPKG_DEB_COMPRESSOR_TYPE: "gzip",
    DPKG_DEB_COMPRESSOR_LEVEL: `${level}`,
  };
  return must([process.execPath, join(projectDir, "packaging/deb.mjs"), ...flags], { env });
}
