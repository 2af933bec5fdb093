import { createHash } from "node:crypto";
import { chmodSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { readPackage } from "../../src/bundle/package.ts";
import { VERSION } from "../../src/core/version.ts";
import { systemDisk } from "../../src/platform/disk.ts";
import { program } from "../lab/components.mjs";
import { describeWith, must, run, startHub, tempDir } from "../lab/index.ts";
import { builtPackage, distScript, fileOf, standIn } from "../packaging/tarball.ts";
import { listen } from "../platform/servers.ts";

describeWith(["package"], "the tarball", () => {
  test("is at most 45 MB, and names its runtime and the licences", async () => {
    const path = await builtPackage();
    const texts = {};
    const manifest = await readPackage(systemDisk.stream(path), async (file) => {
      texts[file.path] = "";
      for await (const piece of file.content()) if (file.path.startsWith("licenses/")) texts[file.path] += piece;
    });

    expect(path).toContain(`/tugd-${VERSION}-linux-${process.arch}.tar.gz`);
    expect(statSync(path).size).toBeLessThanOrEqual(45e6);
    expect(`v${manifest.node}`).toBe(await must([program("whole-node"), "--version"]));
    expect(texts["licenses/node.txt"]).toContain("Node.js");
    expect(texts["licenses/tugd.txt"]).toContain("== undici ");
  });
});

describeWith(["curl"], "npm run dist", () => {
  const RELEASES = [
    { version: "v22.30.0", lts: "Jod" },
    { version: "v25.1.0", lts: false },
    { version: "v24.11.0", lts: "Krypton" },
  ];
  const served: Record<string, string | Buffer> = { "/index.json": JSON.stringify(RELEASES) };
  let mirror: Awaited<ReturnType<typeof listen>>;

  async function release(version: string, { altered = false } = {}) {
    const [dir, name] = [tempDir(), `node-v${version}-linux-arm64`];
    mkdirSync(join(dir, name, "bin"), { recursive: true });
    writeFileSync(join(dir, name, "bin/node"), standIn(version));
    writeFileSync(join(dir, name, "LICENSE"), `The licence of ${version}`);
    await must(["tar", "-czf", "node.tgz", name], { cwd: dir });
    const archive = readFileSync(join(dir, "node.tgz"));
    const sum = createHash("sha256").update(archive).digest("hex");
    served[`/v${version}/SHASUMS256.txt`] = `${"0".repeat(64)}  ${name}.tar.xz\n${sum}  ${name}.tar.gz\n`;
    served[`/v${version}/${name}.tar.gz`] = altered ? Buffer.concat([archive, Buffer.alloc(1)]) : archive;
  }

  async function dist(...args: string[]) {
    const out = tempDir();
    const argv = [process.execPath, distScript, "--mirror", mirror.url, "--arch", "arm64", "--out", out, ...args];
    return { ...(await run(argv, { env: { PATH: process.env.PATH, TMPDIR: out } })), left: readdirSync(out) };
  }

  beforeAll(async () => {
    mirror = await listen(({ url }, response) => response.writeHead(served[url] ? 200 : 404).end(served[url]));
    await Promise.all([release("24.11.0"), release("22.30.0", { altered: true })]);
  });
  afterAll(() => mirror.stop());

  test("packs the newest LTS, with restic and SQLite for that architecture, and a hub takes it", async () => {
    const [{ stdout, left }, hub] = await Promise.all([dist("--restic", fileOf(standIn("0.18.0"))), startHub()]);
    const [path, top] = [stdout.trim(), `tugd-${VERSION}-linux-arm64`];
    const listing = await must(["tar", "-tzvf", path]);

    expect(left).toEqual([`${top}.tar.gz`]);
    expect(listing).toMatch(/^-rwx.*\/libexec\/restic$/m);
    expect(listing).toContain("licenses/restic.txt");
    expect(listing.match(/prebuilds\/[\w-]+/g)).toEqual(["prebuilds/linux-arm64"]);
    expect(await must(["tar", "-xzOf", path, `${top}/licenses/node.txt`])).toBe("The licence of 24.11.0");
    const added = await hub.ok(["hub", "add-package", path]);
    const { join: line } = await hub.ok(["node", "add", "pi", "--env", "default"]);
    const kit = await fetch(`${hub.url}/v1/backends/pi/agent/install`, {
      headers: { authorization: `Bearer ${line}` },
    });
    expect(added).toMatchObject({ arch: "arm64", node: "24.11.0" });
    expect(await kit.text()).toContain(`package_x64=''\npackage_arm64='${added.sha256} ${VERSION}-`);
    await hub.stop();
  });

  test.each([
    ["a download that was altered", () => ["--node-version", "22"], "does not match its published checksum"],
    ["a release with no checksums", () => ["--node-version", "25"], "Could not download"],
    ["a Node for another architecture", () => ["--node", fileOf(standIn("24.0.0", 62))], "is for x64"],
    ["a Node that is too old", () => ["--node", fileOf(standIn("18.20.4"))], "Give Node.js 20.19"],
    ["a script", () => ["--node", fileOf("#!/bin/sh\n")], "not a Linux program"],
    ["a program that is not one file", () => ["--arch", process.arch, "--node", program("curl")], "bare host lacks"],
    ["an unknown architecture", () => ["--arch", "riscv64"], "Use --arch x64"],
  ])("refuses %s, and leaves nothing", async (_, args, why) => {
    expect(await dist(...args())).toMatchObject({ exitCode: 2, stderr: expect.stringContaining(why), left: [] });
  });
});

describe("bin/tugd", () => {
  test("runs its own runtime and restic, also through a link and from a path with a space", async () => {
    const launcher = readFileSync(join(distScript, "../tarball/tugd"), "utf8");
    const files = {
      "bin/tugd": launcher,
      "runtime/node": '#!/bin/sh\nprintf "%s|" "$@"; restic',
      "libexec/restic": "echo own",
    };
    const dir = tempDir(Object.fromEntries(Object.entries(files).map(([path, text]) => [`a b/${path}`, text])));
    for (const path of Object.keys(files)) chmodSync(join(dir, "a b", path), 0o755);
    symlinkSync("a b/bin/tugd", join(dir, "link"));

    expect(await must([join(dir, "link"), "hub", "c d"])).toBe(`${dir}/a b/dist/tugd.cjs|hub|c d|own`);
  });
});
