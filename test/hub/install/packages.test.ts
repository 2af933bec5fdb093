import { createHash, randomBytes } from "node:crypto";
import { chmodSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readPackage } from "../../../src/bundle/package.ts";
import { packagesForKit } from "../../../src/hub/install/packages.ts";
import { installationAt } from "../../../src/platform/installation.ts";
import { tempDir } from "../../lab/index.ts";
import { archiveOf, smallFiles, smallPackage } from "../../packaging/small-package.ts";
import { onBothDatabases, type TestHub } from "../harness.ts";

const add = async (hub: TestHub, facts = {}) => hub.ok("PUT", "/v1/packages", await smallPackage(facts));
const download = (hub: TestHub, sha256: string) =>
  hub.call("GET", `/v1/packages/${sha256}`, undefined, { token: null });
const archives = (hub: TestHub) => hub.hub.db.selectFrom("bundle_chunks").select("archive_id").distinct().execute();
const read = async (bytes: Buffer) => readPackage([bytes] as never);

function unpacked(more = {}) {
  const root = tempDir({ ...smallFiles({ mark: "own" }), ...more });
  for (const path of ["bin/tugd", "runtime/node"]) chmodSync(join(root, path), 0o755);
  return installationAt(root);
}

onBothDatabases("the hub's packages", (open, dialect, ruleTest) => {
  test("an upload comes back byte for byte, and is stored once however often it is sent", async () => {
    const hub = await open();
    const bytes = await archiveOf({ ...smallFiles(), "dist/agent.cjs": randomBytes(700_000).toString("hex") });

    const added = await hub.ok("PUT", "/v1/packages", bytes);
    await hub.ok("PUT", "/v1/packages", bytes);

    expect(added).toMatchObject({ sha256: createHash("sha256").update(bytes).digest("hex"), size: bytes.length });
    expect((await download(hub, added.sha256)).bytes.equals(bytes)).toBe(true);
    expect(await archives(hub)).toHaveLength(1);
  });

  test("a hub that came as a package hands out its own files, the same from every hub and after a restart", async () => {
    const installation = unpacked({ "hub/admin.token": "private" });
    const first = await open({ installation });
    const [own] = await packagesForKit(first.hub);
    if (dialect === "sqlite") await first.close();
    const second = await open({ ...first.same, installation });

    expect(await packagesForKit(second.hub)).toEqual([own]);
    const paths = [];
    await readPackage([(await download(second, own.sha256)).bytes] as never, async (file) => {
      for await (const _ of file.content());
      paths.push(file.path);
    });
    expect(paths.sort()).toEqual(Object.keys(smallFiles()).sort());
  });

  ruleTest("the kit takes each architecture's newest in the hub's version, and old ones make room", async () => {
    const hub = await open({ installation: unpacked() });
    const [own] = await packagesForKit(hub.hub);
    const [withRestic, arm] = [await add(hub, { mark: "restic" }), await add(hub, { arch: "arm64" })];
    const later = [];
    for (const major of [7, 8, 9, 10]) later.unshift(await add(hub, { version: `${major}.0.0` }));

    expect(await packagesForKit(hub.hub)).toEqual([arm, withRestic]);
    expect((await hub.ok("GET", "/v1/packages")).packages).toEqual([...later.slice(0, 3), arm, withRestic, own]);
    expect((await download(hub, later[3].sha256)).status).toBe(404);
    expect(await archives(hub)).toHaveLength(6);
  });

  ruleTest("keeps nothing of an upload that was cut off, or that says it is too large", async () => {
    const hub = await open();
    const bytes = await archiveOf({ ...smallFiles(), "dist/agent.cjs": randomBytes(700_000).toString("hex") });

    expect((await hub.call("PUT", "/v1/packages", bytes.subarray(0, -9))).body.detail).toContain("cut short");
    const headers = { "content-length": String(2 ** 30) };
    expect((await hub.call("PUT", "/v1/packages", bytes, { headers })).status).toBe(413);
    expect(await archives(hub)).toEqual([]);
  });
});

const file = (path: string) => ({ kind: "file", path, size: 0, executable: false, content: () => [] });

test.each([
  ["no runtime", { "runtime/node": undefined }, [], "has no runtime/node"],
  ["a launcher that cannot run", { "bin/tugd": "text" }, [], "bin/tugd is not executable"],
  ["a version that is a path", smallFiles({ version: "1.0.0/../x" }), [], "no usable `version`"],
  ["another architecture", smallFiles({ arch: "mips" }), [], "no usable `arch`"],
  ["a manifest that is not JSON", { "manifest.json": "{" }, [], "no usable `content`"],
  ["a path that leaves its folder", {}, [file("tugd/../x")], "plain name"],
  ["a second top folder", {}, [file("other/x")], "not one folder"],
  ["a file twice", {}, [file("tugd/bin/tugd")], "twice"],
  ["a link", {}, [{ kind: "link", path: "tugd/lib", target: "/etc" }], "not a plain file"],
])("a package with %s is refused", async (_, changed, more, why) => {
  await expect(read(await archiveOf({ ...smallFiles(), ...changed }, more))).rejects.toThrow(why);
});
