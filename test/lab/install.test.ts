import { join } from "node:path";
import { expect, test } from "vitest";
import { findProgram } from "./components.mjs";
import { must, projectDir, run, tempDir } from "./index.ts";

/** Runs the installer on a machine that has `flock` and the given programs, and nothing in its cache. */
async function install(component: string, programs: Record<string, string> = {}) {
  const flock = await must(["sh", "-c", "command -v flock"]);
  const scripts = Object.entries({ ...programs, flock: `exec ${flock} "$@"` });
  const bin = tempDir(
    Object.fromEntries(scripts.map(([name, body]) => [name, { content: `#!/bin/sh\n${body}`, mode: 0o755 }])),
  );
  const cache = tempDir();
  const script = `await (await import("./install.mjs")).installComponents(["${component}"])`;
  const options = { cwd: join(projectDir, "test/lab"), env: { PATH: bin, XDG_CACHE_HOME: cache } };
  const { output } = await run([process.execPath, "--input-type=module", "-e", script], options);
  return output.replaceAll(cache, "CACHE");
}

test("without micromamba, set-up prints the exact command", async () => {
  expect(await install("vault")).toContain(
    "micromamba create -q -y --override-channels -c conda-forge -r CACHE/tugd-lab/mamba -p CACHE/tugd-lab/vault vault",
  );
});

test("without apt, set-up prints the exact command", async () => {
  expect(await install("registry")).toContain(
    "sudo apt-get install -y --no-install-recommends --no-remove docker-registry",
  );
});

test("without mmdebstrap, set-up says where an engine would come from", async () => {
  expect(await install("engine-28")).toMatch(
    /apt-get install .* mmdebstrap\nMissing: dockerd-28\. It comes from Debian sid/,
  );
});

test("set-up says what it installs before it does", async () => {
  expect(await install("vault", { micromamba: "echo installing" })).toMatch(
    /^Installing vault from conda-forge.*\ninstalling\n$/,
  );
});

test("set-up installs nothing that is on PATH", async () => {
  expect(await install("vault", { vault: "", micromamba: "echo installing" })).toBe("");
});

test.skipIf(findProgram("compose-newest")?.startsWith("/usr/")).each([
  ["2.26.1-4", /apt-get install .* docker-compose\n$/],
  ["1.29.2-3", /^Missing: compose-newest.*\n +micromamba create/],
])("without micromamba, Compose comes from apt only if its %s is recent enough", async (version, advice) => {
  expect(await install("compose-newest", { "apt-cache": `echo 'Version: ${version}'` })).toMatch(advice);
});
