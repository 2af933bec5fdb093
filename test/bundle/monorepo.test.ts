import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { bundlePathOf, dataKey, dataKeyOf } from "../../src/bundle/stack-paths.ts";
import { tempDir } from "../lab/files.ts";
import { archiveOf, bundleOf, failureOf, inspect } from "./archives.ts";
import { composeOf, notPackedIn, packedFiles, refusalOf, workTree } from "./folders.ts";

const OTHERS = { "apps/common/unused": "", "apps/blog/.env": "A=1", "README.md": "" };
const shop = (app: object, files = {}) =>
  join(workTree({ "apps/shop/compose.yaml": composeOf(app), ...OTHERS, ...files }), "apps/shop");

test("a stack that stays in its folder packs to the same sha in any repository, or in none", async () => {
  const alone = await bundleOf(tempDir({ "compose.yaml": composeOf({}) }), { stack: "shop" });
  expect((await bundleOf(shop({}))).sha).toBe(alone.sha);
  expect(alone.manifest).not.toHaveProperty("folder");
});

test("only what is used comes from outside the folder, and a released agent is not sent it", async () => {
  const dir = shop(
    { extends: { file: "../common/base.yaml", service: "base" }, volumes: ["./link/a:/a:ro"] },
    {
      "apps/common/base.yaml": "services: {base: {env_file: base.env, volumes: ['./conf:/conf:ro']}}",
      ...{ "apps/common/base.env": "", "apps/common/conf/a": "", "apps/linked/a": "", "apps/linked/b": "" },
    },
  );
  symlinkSync("../linked", join(dir, "link"));
  expect(await packedFiles(dir)).toEqual([
    "common/base.env",
    "common/base.yaml",
    "common/conf/a",
    "linked/a",
    "shop/link",
  ]);
  expect((await bundleOf(dir)).manifest).toMatchObject({
    stack: "shop",
    folder: "shop",
    format: 2,
    requires: ["folder"],
  });
});

test("a build context above the folder is packed after .dockerignore and Git's rules", async () => {
  const dir = shop(
    { build: { context: "../..", dockerfile: "apps/shop/Dockerfile" } },
    {
      ...{ ".dockerignore": "apps\n!apps/common/used\n*.md", ".gitignore": "node_modules", "apps/shop/Dockerfile": "" },
      ...{ "apps/common/used": "", "node_modules/a": "", "src/a": "" },
    },
  );
  expect(await packedFiles(dir)).toEqual([".dockerignore", "apps/common/used", "apps/shop/Dockerfile", "src/a"]);
});

test("an ignored file outside the folder is settled in the stack's own .tugdignore", async () => {
  const dir = shop(
    { volumes: ["../tls:/tls:ro"] },
    { ".gitignore": "*.pem", "apps/tls/a.pem": "", "apps/tls/b.pem": "" },
  );
  expect(await notPackedIn(dir)).toEqual(["../tls/a.pem", "../tls/b.pem"]);
  writeFileSync(join(dir, ".tugdignore"), "!../tls/a.pem\n../tls/b.pem\n");
  expect(await packedFiles(dir)).toEqual(["tls/a.pem"]);
});

test("`data` may name a folder outside", async () => {
  const dir = shop({ volumes: ["../db:/db"] }, { "apps/db/rows": "", "apps/shop/tugd.yaml": "data: [../db]" });
  expect(await packedFiles(dir)).toEqual([]);
});

test.each([
  ["is under `data`", "db", { "apps/shop/tugd.yaml": "data: [db]" }],
  ["is left out", "db", { "apps/shop/.tugdignore": "db" }],
  ["is a developer's .env beside a template", ".env", { "apps/shop/.env.template": "A=1" }],
])("nothing is packed through a link that %s", async (_, link, files) => {
  const dir = shop({ volumes: [`./${link}:/db`] }, { ...files, "apps/private": "A=1" });
  symlinkSync("../private", join(dir, link));
  const { paths, manifest } = await bundleOf(dir);
  expect([paths.includes("private"), manifest.folder]).toEqual([false, undefined]);
});

test("an ignored link to another disk is not passed over", async () => {
  const dir = shop({ volumes: ["./db:/db"] }, { ".gitignore": "db" });
  symlinkSync(tempDir({ rows: "" }), join(dir, "db"));
  expect(await notPackedIn(dir)).toEqual(["db"]);
});

test("nothing comes from outside the work tree", async () => {
  const outer = tempDir({
    secret: "",
    "repo/.git/HEAD": "",
    "repo/shop/compose.yaml": composeOf({ env_file: "../../secret" }),
  });
  const dir = join(outer, "repo/shop");
  expect(await packedFiles(dir)).toEqual([]);
  symlinkSync("../../secret", join(dir, "link"));
  expect(await refusalOf(dir)).toMatchObject({ code: "BUNDLE_INVALID" });
});

test("a piece of data has one key, however far up the bundle starts", () => {
  for (const written of ["./db", ".", "../media/db", ".."]) {
    const keys = ["shop", "apps/shop"].map((folder) => dataKeyOf({ folder }, join("/", folder, written).slice(1)));
    expect(keys).toEqual([dataKey(written), dataKey(written)]);
    expect(keys[0]).not.toContain("..");
    expect(bundlePathOf({ folder: "apps/shop" }, keys[0])).toBe(join("/apps/shop", written).slice(1));
  }
});

test("a bundle whose stack's folder is not there is refused", async () => {
  const content = JSON.stringify({ format: 1, renderer: "compose", stack: "shop", folder: "shop" });
  const failure = await failureOf(inspect(archiveOf([{ path: "bundle.json", content }])));
  expect(failure).toMatchObject({ code: "BUNDLE_INVALID", message: expect.stringContaining("folder") });
});
