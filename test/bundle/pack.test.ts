import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import {
  chmodSync,
  existsSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  statSync,
  symlinkSync,
  utimesSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { packFolder } from "../../src/bundle/pack.ts";
import { generateSigningKey } from "../../src/bundle/signature.ts";
import { tempDir } from "../lab/index.ts";
import { bundleOf, COMPOSE, failureOf, inspect } from "./archives.ts";

const folder = (files = {}) => tempDir({ "compose.yaml": COMPOSE, "tugd.yaml": "stack: shop\n", ...files });
const extras = async (files, options = {}) =>
  (await bundleOf(folder(files), options)).paths.filter((path) => !/^(compose|tugd)\.yaml$|ignore$/.test(path));

test("binary files, executable bits, empty folders, long names and inner links arrive intact", async () => {
  const binary = randomBytes(300_001);
  const long = `${"d".repeat(120)}/${"é漢".repeat(40)} 😀.txt`;
  const dir = folder({
    "a.bin": binary,
    "run.sh": { content: "#!/bin/sh\r\n", mode: 0o700 },
    "empty/": "",
    [long]: "x",
  });
  chmodSync(join(dir, "a.bin"), 0o600);
  symlinkSync(`../${long}`, join(dir, "d".repeat(120), "link"));
  symlinkSync("not-yet", join(dir, "dangling"));
  const at = (await bundleOf(dir)).bundle.dir;
  expect(readFileSync(join(at, "a.bin")).equals(binary)).toBe(true);
  expect(readFileSync(join(at, "run.sh"), "utf8")).toBe("#!/bin/sh\r\n");
  const modes = ["a.bin", "run.sh", "empty"].map((path) => statSync(join(at, path)).mode & 0o7777);
  expect(modes).toEqual([0o644, 0o755, 0o755]);
  expect(readFileSync(join(at, "d".repeat(120), "link"), "utf8")).toBe("x");
  expect(readlinkSync(join(at, "dangling"))).toBe("not-yet");
});

describe("the sha", () => {
  test("is that of the documented listing", async () => {
    const { sha, bundle } = await bundleOf(tempDir({ "compose.yaml": COMPOSE, "é/": "" }), { stack: "shop" });
    const hash = (data) => createHash("sha256").update(data).digest("hex");
    const file = (path) =>
      `{"executable":false,"hash":"${hash(readFileSync(join(bundle.dir, path)))}","kind":"file","path":"${path}"}`;
    const empty = '{"executable":false,"hash":"","kind":"folder","path":"\\u00e9"}';
    expect(sha).toBe(hash(`[${file("bundle.json")},${file("compose.yaml")},${empty}]`));
  });

  test("does not change with times, other permissions, order, compression or the program that packs", async () => {
    const files = { "b/x": "1", [`${"n".repeat(150)}`]: "2" };
    const { sha, bundle } = await bundleOf(folder(files));
    const other = folder({ ...files, "b/x": { content: "1", mode: 0o600 } });
    utimesSync(join(other, "b/x"), 5, 5);
    expect((await bundleOf(other)).sha).toBe(sha);
    for (const format of ["gnu", "pax"]) {
      for (const members of [["."], readdirSync(bundle.dir).reverse()]) {
        const archive = execFileSync("tar", ["-cz", `--format=${format}`, "--owner=7", "-C", bundle.dir, ...members]);
        expect((await inspect(archive)).sha).toBe(sha);
      }
    }
  });

  test("changes with content, a name, an executable bit, an empty folder, the stack or a value", async () => {
    const variants = [{ a: "1" }, { a: "2" }, { b: "1" }, { a: { content: "1", mode: 0o755 } }, { a: "1", "e/": "" }];
    const packs = [
      ...variants.map((files) => bundleOf(folder(files))),
      bundleOf(folder({ a: "1" }), { stack: "other" }),
      bundleOf(folder({ a: "1" }), { values: { TAG: "2" } }),
    ];
    expect(new Set((await Promise.all(packs)).map(({ sha }) => sha)).size).toBe(packs.length);
  });

  test("stays the same when the last bundle lies in the folder", async () => {
    const dir = folder({ "shop.tugd.tgz": "an earlier one" });
    const first = await packFolder(dir, { outFile: join(dir, "out.tgz") });
    expect((await packFolder(dir, { outFile: join(dir, "out.tgz") })).sha).toBe(first.sha);
    expect((await bundleOf(folder())).sha).toBe(first.sha);
  });
});

describe("what is left out", () => {
  test(".git, ignored files and `data`", async () => {
    const ignored = { ".git/HEAD": "", "sub/.git": "", "a.log": "", "tmp/x": "", "notes.md": "", "pgdata/base": "" };
    const rules = {
      ".gitignore": "\ufeff*.log\r\ntmp/  \r\n",
      ".tugdignore": "notes.md",
      "tugd.yaml": "data: [./pgdata/]",
    };
    expect(await extras({ ...ignored, ...rules, "A.LOG": "", "tugd.secrets.json": "{}" })).toEqual(["A.LOG", "sub"]);
  });

  test("a subfolder's rules hold beneath it, over those above, and .tugdignore has the last word", async () => {
    const rules = { ".gitignore": "dist\n*.tmp", ".tugdignore": "!/dist", "a[1]/.gitignore": "/top\nany\n!keep.tmp" };
    const files = ["dist/x", "top", "a[1]/top", "a[1]/b/top", "a[1]/b/any", "a[1]/keep.tmp", "keep.tmp", "a[1]/dist/y"];
    const kept = await extras({ ...rules, ...Object.fromEntries(files.map((path) => [path, ""])) });
    expect(kept).toEqual(["a[1]", "a[1]/b", "a[1]/b/top", "a[1]/keep.tmp", "dist", "dist/x", "top"]);
  });

  test("not the root .env, which comes with a warning", async () => {
    const { paths, warnings } = await bundleOf(folder({ ".gitignore": ".env", ".env": "A=1", "sub/.env": "B=1" }));
    expect(paths).toContain(".env");
    expect(paths).not.toContain("sub/.env");
    expect(warnings).toEqual([expect.stringContaining("travel in the bundle")]);
  });

  test("a developer's .env beside a template", async () => {
    expect(await extras({ ".tugdignore": ".env*", ".env": "A=real", ".env.template": "A=1" })).toEqual([
      ".env.template",
    ]);
  });

  test("signing keys, a named secrets file and pipes", async () => {
    const dir = folder({ "keys/release": generateSigningKey().keyFile, "s.json": "{}" });
    execFileSync("mkfifo", [join(dir, "pipe")]);
    const { paths, warnings } = await bundleOf(dir, { exclude: [join(dir, "s.json")] });
    expect(paths).toEqual(["compose.yaml", "keys", "tugd.yaml"]);
    expect(warnings).toEqual([expect.stringContaining("signing key"), expect.stringContaining("pipe was left out")]);
  });
});

test("warns once of files under writable mounts, in included files too, and not under a read-only one", async () => {
  const { warnings } = await bundleOf(
    folder({
      "compose.yaml":
        "include: [db/compose.yaml]\nservices: {app: {volumes: ['./conf:/c:ro', '${UP:-./up}:/u', './new:/n']}}",
      "db/compose.yaml": "services: {db: {volumes: [{type: bind, source: ./data, target: /d}]}}",
      ...{ "conf/a": "", "up/a": "", "db/data/a": "", "db/data/b": "" },
    }),
  );
  expect(warnings).toEqual([expect.stringContaining(": ./db/data, ./up. ")]);
});

test.each([
  ["the folder's, normalised", {}, "myshop20"],
  ["Compose's", { "compose.yaml": `name: web\n${COMPOSE}` }, "web"],
  ["the override file's", { "compose.yaml": `name: web\n${COMPOSE}`, "compose.override.yml": "name: web2" }, "web2"],
  ["a default's", { "compose.yaml": `name: \${N:-web}\n${COMPOSE}` }, "web"],
  ["a variable's", { "compose.yaml": `name: x-\${N:-web}\n${COMPOSE}`, ".env": "N=live" }, "x-live"],
  ["tugd.yaml's", { "compose.yaml": `name: web\n${COMPOSE}`, "tugd.yaml": "stack: 007" }, "007"],
])("the stack's name is %s", async (_, files, name) => {
  const inside = Object.entries({ "compose.yaml": COMPOSE, ...files }).map(([path, text]) => [
    `_My Shop 2.0/${path}`,
    text,
  ]);
  expect((await bundleOf(join(tempDir(Object.fromEntries(inside)), "_My Shop 2.0"))).manifest.stack).toBe(name);
});

test.each([
  ["a link to the host", (dir) => symlinkSync("/etc/hostname", join(dir, "l")), "BUNDLE_INVALID"],
  ["a link above the folder", (dir) => symlinkSync("../x", join(dir, "l")), "BUNDLE_INVALID"],
  ["a file called bundle.json", (dir) => symlinkSync("x", join(dir, "bundle.json")), "BUNDLE_INVALID"],
  ["a file past the limit", (dir) => execFileSync("truncate", ["-s", "513M", join(dir, "big")]), "BUNDLE_INVALID"],
  ["no Compose file", (dir) => execFileSync("rm", [join(dir, "compose.yaml")]), "COMPOSE_INVALID"],
])("refuses a folder with %s, and writes nothing", async (_, spoil, code) => {
  const [dir, out] = [folder(), tempDir()];
  spoil(dir);
  expect(await failureOf(packFolder(dir, { outFile: join(out, "b.tgz") }))).toMatchObject({ code });
  expect(readdirSync(out)).toEqual([]);
});

test("does not put the bundle in the place of something that is not a file", async () => {
  const out = tempDir({ "taken/x": "" });
  expect(await failureOf(packFolder(folder(), { outFile: join(out, "taken") }))).toMatchObject({ code: "USAGE" });
  expect(existsSync(join(out, "taken/x"))).toBe(true);
});
