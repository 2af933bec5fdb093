import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { identify } from "../lab/cleanup.mjs";
import { describeWith, must, projectDir, run, startHost, tempDir, until, writeFiles } from "../lab/index.ts";
import { track } from "../lab/track.mjs";
import { copyCheckout } from "../packaging/checkout.ts";

/** That the demo builds a fresh checkout is shown once. */
function builtCheckout() {
  const dir = writeFiles(copyCheckout(), { "packaging/build.mjs": "" });
  symlinkSync(join(projectDir, "dist"), join(dir, "dist"));
  return dir;
}

function demo(cwd: string, tmp: string, dockerHost: string, ...args: string[]) {
  const env = { ...process.env, TMPDIR: tmp, DOCKER_HOST: dockerHost };
  return { argv: [process.execPath, "examples/demo/main.mjs", ...args], options: { cwd, env } };
}

describeWith(["engine"], "npm run demo", () => {
  test("with --keep, starts a private engine and leaves the page up until it is told to go", async () => {
    const tmp = tempDir();
    const { argv, options } = demo(copyCheckout(), tmp, `unix://${tmp}/none.sock`, "--keep");
    const output = await must(argv, options);
    const owner = Number(/kill (\d+)/.exec(output)?.[1]);
    track({ process: identify(owner) });
    try {
      const page = await fetch(/the page at (\S+)/.exec(output)?.[1]);
      expect(await page.text()).toContain("Hello from tugd");
      const settings = /\. (\S+env\.sh)/.exec(output)?.[1];
      expect(await must(["sh", "-c", `. ${settings}; tugd status`])).toContain("tugd-demo-");
    } finally {
      process.kill(owner);
    }
    await until(() => readdirSync(tmp).length === 0);
  });

  test("uses an engine that is there, and leaves it as it was", async () => {
    const host = await startHost();
    const inventory = () =>
      Promise.all(["ps -aq", "images -q", "network ls -q"].map((line) => host.docker(line.split(" "))));
    const before = await inventory();
    const tmp = tempDir();
    const { argv, options } = demo(builtCheckout(), tmp, host.env.DOCKER_HOST);

    const { exitCode, output } = await run(host.namespace.inside(argv), options);

    expect(output).toContain("The secret arrived: it has 32 characters.");
    expect(output).toMatch(/^0 of \d+ requests failed, and they saw the versions 1 and 2\.$/m);
    expect(exitCode).toBe(0);
    expect(await inventory()).toEqual(before);
    expect(readdirSync(tmp)).toEqual([]);
    await host.stop();
  });
});
