import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Modes } from "../../src/bundle/modes.ts";
import { idsOf, remappedId } from "../../src/node/stack/prepare/owners/users.ts";
import { tempDir } from "../lab/index.ts";
import { bundleOf } from "./archives.ts";

const MOUNTS = ["./conf:/c:ro", "./up:/u", "./acme.json:/a", "./db:/d"];

async function pack(change: (dir: string) => unknown = () => {}, settings = "", volumes = MOUNTS) {
  const dir = tempDir({
    "compose.yaml": JSON.stringify({ services: { app: { image: "x", volumes } } }),
    "tugd.yaml": `stack: shop\ndata: [./db, ./acme.json]\n${settings}`,
    ...{ "conf/a": "", "conf/sub/run": { content: "", mode: 0o755 }, "up/a": "", "db/": "", unused: "" },
  });
  change(dir);
  return bundleOf(dir);
}
const sh = (script: string) => (cwd: string) => execFileSync("sh", ["-c", script], { cwd });

test.each([
  ["umask 002", "chmod -R g+w ."],
  ["a shared checkout", "chmod -R g+w . && find . -type d | xargs chmod g+s"],
  ["a file system on which all is writable", "chmod -R go+w ."],
  ["a read-only file", "chmod 444 conf/a"],
  ["a private file that nothing mounts", "chmod 600 unused tugd.yaml"],
  ["data that a container has made its own", "touch db/PG_VERSION && chmod 700 db"],
])("%s leaves the sha as it is", async (_, script) => {
  const { sha, manifest } = await pack(sh(script));
  expect(manifest).not.toHaveProperty("modes");
  expect(sha).toBe((await pack()).sha);
});

test.each([
  ["chmod 400 conf/a", { path: "conf/a", mode: "0400" }],
  ["chmod 640 up/a", { path: "up/a", mode: "0640" }],
  ["chmod 1777 up", { path: "up", mode: "1777" }],
  ["touch db/x && chmod 777 db", { path: "db", mode: "0777" }],
  ["chmod 700 db", { path: "db", mode: "0700" }],
  ["touch acme.json && chmod 600 acme.json", { path: "acme.json", mode: "0600", file: true }],
  ["touch acme.json && chmod 664 acme.json", { path: "acme.json", mode: "0644", file: true }],
])("after %s the mode travels, and only to agents that know of it", async (script, entry) => {
  expect((await pack(sh(script))).bundle.manifest).toMatchObject({ modes: [entry], requires: ["modes"] });
});

test("a checkout under umask 077 takes one entry for each mount", async () => {
  const { manifest, files } = (await pack(sh("chmod -R go= ."))).bundle;
  expect(manifest.modes?.map(({ path }) => path)).toEqual(["conf", "db", "up"]);
  const modes = new Modes(manifest.modes);
  expect(Object.fromEntries(files.map((file) => [file.path, modes.of(file)?.mode]))).toMatchObject({
    ...{ conf: 0o700, "conf/a": 0o600, "conf/sub": 0o700, "conf/sub/run": 0o700, unused: undefined },
  });
});

test("under keep_modes all that is mounted keeps its mode, and any agent may run it", async () => {
  const { manifest, files } = (await pack(sh("chmod -R g+w . && chmod 444 conf/a"), "keep_modes: true")).bundle;
  const modes = new Modes(manifest.modes);
  const found = Object.fromEntries(files.map((file) => [file.path, modes.of(file)?.mode]));
  expect(found).toMatchObject({ "conf/a": 0o444, "conf/sub/run": 0o775, "up/a": 0o664, unused: undefined });
  expect(manifest.requires).toBeUndefined();
});

test("a private file behind a linked .env keeps the mounted .env private", async () => {
  const link = (dir: string) => {
    chmodSync(join(dir, "unused"), 0o600);
    symlinkSync("unused", join(dir, ".env"));
  };
  const { manifest } = await pack(link, "", ["./.env:/e:ro"]);
  expect(new Modes(manifest.modes).at(".env")?.mode).toBe(0o600);
});

test.runIf(process.getuid?.() === 0)(
  "an owner travels if it was chosen, and not if it checked the folder out",
  async () => {
    const { manifest } = await pack((dir) => {
      sh("chown -R 1000:1000 .")(dir);
      chownSync(join(dir, "up"), 472, 0);
    });
    expect(manifest.modes).toEqual([{ path: "up", mode: "0755", owner: [472, 0] }]);
  },
);

test.each([
  ["", [0, 0]],
  ["7", [7, 7]],
  ["app", [1001, 1002]],
  ["app:staff", [1001, 50]],
  ["7:staff", [7, 50]],
  ["app:0", [1001, 0]],
  ["absent", [0, 0]],
])("the user %j is %j", (user, ids) => {
  expect(idsOf(user, "application:x:5:5\r\napp:x:1001:1002::/:/bin/sh\r\n", "staff:x:50:app\n")).toEqual(ids);
});

test("under userns-remap, ids run through all the ranges of the engine's account", () => {
  const ranges = "other:500000:65536\nme:1000:1\nme:100000:65536\n";
  expect([0, 1, 33].map((id) => remappedId(id, 1000, ranges))).toEqual([1000, 100_000, 100_032]);
});
