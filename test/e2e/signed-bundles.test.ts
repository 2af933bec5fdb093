import { createHash, randomBytes } from "node:crypto";
import { appendFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, type Host, image, lean, startHost, startHub, tempDir, tugd } from "../lab/index.ts";

describeWith(["engine"], "a node with trusted_keys", () => {
  let host: Host;
  let hub: Awaited<ReturnType<typeof startHub>>;
  const key = join(tempDir(), "release.key");
  const binary = randomBytes(70_000);
  const dir = tempDir({
    "compose.yaml": `services:
  app:
    image: \${IMAGE:-${image}}
    init: true
    user: "1234"
    command: [sleep, "3600"]
    volumes: ["./files:/files:ro"]
`,
    "tugd.yaml": "stack: shop\nsettle_s: 0\nvars: [IMAGE]\n",
    "files/data.bin": { content: binary, mode: 0o600 },
    "files/run": { content: "#!/bin/sh\ntest -d /files/empty && sha256sum < /files/link\n", mode: 0o700 },
    "files/empty/": "",
  });

  beforeAll(async () => {
    symlinkSync("data.bin", join(dir, "files/link"));
    [host, hub] = await Promise.all([startHost(lean), startHub()]);
    await hub.enrol(host, "node-1");
    const { public_key } = (await tugd(["keygen", "-o", key, "--json"])).json();
    appendFileSync(host.configPath, `\ntrusted_keys:\n  - ${public_key}\n`);
  });
  afterAll(() => Promise.all([host?.stop(), hub?.stop()]));

  test("runs a bundle once it is signed, with its files intact, and lets no var replace its image", async () => {
    await hub.ok(["publish", dir, "--env", "default"]);
    expect(await host.tugd(["tick"])).toMatchObject({
      exitCode: 1,
      output: expect.stringContaining("BUNDLE_UNSIGNED"),
    });
    expect(await host.containerIds("shop")).toEqual([]);

    await hub.ok(["publish", dir, "--env", "default", "--sign", key]);
    expect(await host.tugd(["tick"])).toMatchObject({ exitCode: 0 });
    const running = await host.containerIds("shop");
    expect(await host.docker(["exec", running[0], "/files/run"])).toContain(
      createHash("sha256").update(binary).digest("hex"),
    );

    await hub.ok(["var", "set", "IMAGE=lab/other:1", "--env", "default"]);
    expect(await host.tugd(["tick"])).toMatchObject({
      exitCode: 1,
      output: expect.stringMatching(/BUNDLE_UNSIGNED.*app\.image/),
    });
    expect(await host.containerIds("shop")).toEqual(running);
  });

  test("applies a signed folder by hand, and says once that it is healthy", async () => {
    const { stdout, stderr } = await host.tugd(["apply", dir, "--stack", "local", "--sign", key]);
    expect(stdout).toMatch(/^local: \w+ is running and healthy\.\n$/);
    expect(stderr).not.toContain("is running and healthy");
  });
});
