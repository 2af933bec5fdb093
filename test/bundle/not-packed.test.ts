import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { tempDir } from "../lab/files.ts";
import { bundleOf } from "./archives.ts";
import { composeOf, notPackedIn, packedFiles, refusalOf } from "./folders.ts";

const stack = (app: object, files = {}, rest = {}) => tempDir({ "compose.yaml": composeOf(app, rest), ...files });
const empty = (...paths: string[]) => Object.fromEntries(paths.map((path) => [path, "x"]));
const POINTER = `version https://git-lfs.github.com/spec/v1\noid sha256:${"0".repeat(64)}\nsize 12345\n`;

describe("an ignored file that Compose would use", () => {
  const files = {
    ".gitignore": "compose.override.yml\nconf/local.conf\n*.pem\n*.env\nprivate/\n__pycache__\n",
    "compose.override.yml": "services: {app: {env_file: [{path: prod.env, required: false}]}}",
    "certs/.gitignore": "*\n!.gitignore\n",
    ...empty("conf/base.conf", "conf/local.conf", "conf/__pycache__/a.pyc", "tls.pem", "prod.env", "certs/ca"),
    ...empty("private/db/password", "private/other"),
  };
  const app = { volumes: ["./conf:/conf:ro", "./tls.pem:/tls.pem", "./certs:/certs:z,ro"], secrets: ["db"] };
  const folder = () => stack(app, files, { secrets: { db: { file: "private/db/password" } } });
  const needed = ["certs/ca", "compose.override.yml", "conf/local.conf", "private/db/password", "prod.env", "tls.pem"];

  test("is refused with all the others, each with both answers", async () => {
    expect(await notPackedIn(folder())).toEqual(needed);
    expect((await refusalOf(folder())).detail).toMatch(/`!tls\.pem` ships it, `tls\.pem` leaves it out.*\.tugdignore/s);
  });

  test("is shipped by its `!` line, also from an ignored folder and against a deeper .gitignore", async () => {
    const dir = folder();
    writeFileSync(join(dir, ".tugdignore"), needed.map((path) => `!${path}\r\n`).join(""));
    expect(await packedFiles(dir)).toEqual([...needed, "conf/base.conf"].sort());
  });

  test("is left out by its plain line, also when that starts with ./", async () => {
    const dir = folder();
    writeFileSync(join(dir, ".tugdignore"), needed.map((path) => `./${path}\n`).join(""));
    expect(await packedFiles(dir)).toEqual(["conf/base.conf"]);
  });

  test("is named by its folder if that is ignored whole, and one line ships all of it", async () => {
    const dir = stack(
      { volumes: ["./tls:/tls:ro"] },
      { ".gitignore": "tls/\n*.key", ...empty("tls/a.crt", "tls/a.key") },
    );
    expect(await notPackedIn(dir)).toEqual(["tls"]);
    writeFileSync(join(dir, ".tugdignore"), "!tls");
    expect(await packedFiles(dir)).toEqual(["tls/a.crt", "tls/a.key"]);
  });

  test("gets a line that names no other file", async () => {
    const dir = stack({ env_file: "a[1].env" }, { ".gitignore": "*.env", ...empty("a[1].env", "old/a[1].env") });
    expect((await refusalOf(dir)).message).toContain("`!/a\\[1\\].env`");
    writeFileSync(join(dir, ".tugdignore"), "!/a\\[1\\].env");
    expect(await packedFiles(dir)).toEqual(["a[1].env"]);
  });
});

test.each([
  ["is not here", "!./tls.pem\r\n!dist/ \r\n!a\\[1\\]", ["./tls.pem", "dist/", "a\\[1\\]"]],
  ["is in another folder than the line gives", "!/ca.pem", ["ca.pem"]],
  ["is in some folder, as the line allows", "!ca.pem\n!conf/", []],
  ["is one of many", "!*.key\n!key[12]", []],
  ["is taken back by a later line", "!tls.pem\ntls.pem", []],
])("a file that a `!` line ships, and that %s", async (_, lines, refused) => {
  expect(await notPackedIn(stack({}, { ".tugdignore": lines, ...empty("conf/ca.pem") }))).toEqual(refused);
});

describe("a .env beside a template", () => {
  const both = (files = {}) => stack({}, { ".env.template": "A=example\nB=1", ".env": "A=real\nB=1", ...files });

  test("is refused if it gives Compose other values, with both answers and no value", async () => {
    const { message } = await refusalOf(both());
    expect(message).toMatch(/`!\/\.env` ships it instead, `\/\.env` leaves it out/);
    expect(message).not.toContain("real");
  });

  test.each([
    [{ ".tugdignore": "!/.env" }, ".env"],
    [{ ".tugdignore": "/.env" }, ".env.template"],
    [{ ".env": "B='1'" }, ".env.template"],
    [{ "tugd.yaml": "secrets: {A: {path: a}}" }, ".env.template"],
  ])("with %j, the bundle has only %s", async (files, packed) => {
    expect(await packedFiles(both(files))).toEqual([packed]);
  });
});

test.each([
  ["a variable's value", { volumes: ["${DIR}/a:/a:ro"] }, { ".env": "BASE=.\nDIR=${BASE}/x" }, ["x/a"]],
  ["a variable's default", { env_file: "${NONE:-x}/a" }, {}, ["x/a"]],
  ["a var's default", { env_file: "${DIR}/a" }, { ".env": "DIR=x", "tugd.yaml": "vars: [DIR]" }, ["x/a"]],
  ["the long form", { volumes: [{ type: "bind", source: "x/a", target: "/a" }] }, {}, ["x/a"]],
  ["a label file", { label_file: "x/a" }, {}, ["x/a"]],
  ["a seccomp profile", { security_opt: ["seccomp=x/a"] }, {}, ["x/a"]],
  ["an active profile", { profiles: ["p"], env_file: "x/a" }, { ".env": "COMPOSE_PROFILES=p" }, ["x/a"]],
  ["no inactive profile", { profiles: ["p"], env_file: "x/a" }, {}, []],
  ["no named volume", { volumes: ["x:/x"] }, {}, []],
  ["no file on the host", { env_file: "/etc/hostname" }, {}, []],
  ["nothing that is absent", { env_file: [{ path: "x/b", required: false }], volumes: ["./x/c:/c"] }, {}, []],
  [
    "the extended service alone",
    { extends: { file: "x/base.yaml", service: "base" } },
    { "x/base.yaml": "services: {base: {env_file: a}, other: {env_file: b}}", "x/b": "" },
    ["x/a", "x/base.yaml"],
  ],
  [
    "an include's own .env",
    {},
    {
      "compose.override.yaml": "include: [x/more.yaml]",
      "x/more.yaml": "services: {b: {env_file: $F}}",
      "x/.env": "F=a",
    },
    ["x/.env", "x/a", "x/more.yaml"],
  ],
  [
    "no mount that is overridden",
    { volumes: ["./x:/x"] },
    { "compose.override.yaml": "services: {app: {volumes: ['v:/x/']}}" },
    [],
  ],
  [
    "no mount that is reset",
    { volumes: ["./x:/x"] },
    { "compose.override.yaml": "services: {app: {volumes: !reset []}}" },
    [],
  ],
  ["no service that is reset", { env_file: "x/a" }, { "compose.override.yaml": "services: {app: !reset null}" }, []],
  ["no mount under `data`", { volumes: ["./x:/x"] }, { "tugd.yaml": "data: [x]" }, []],
  ["an env file under `data`", { env_file: [{ path: "x/a", required: false }] }, { "tugd.yaml": "data: [x]" }, ["x/a"]],
])("what is used follows %s", async (_, app, files, expected) => {
  expect(await notPackedIn(stack(app, { ".gitignore": "/x/", "x/a": "A=1", ...files }))).toEqual(expected);
});

describe("in a writable mount", () => {
  test("ignored settings are refused, and what a container may have written is named once", async () => {
    const files = {
      ".gitignore": "local.*\ncache/\n*.log",
      ...empty("app/a", "app/local.idx", "app/cache/b.php", "app/c.log"),
    };
    const dir = stack({ volumes: ["./app:/app"] }, { ...files, "tugd.yaml": "stack: shop\ndata: []" });
    expect((await bundleOf(dir)).warnings).toEqual([
      expect.stringContaining("ignores them: app/cache, app/local.idx. "),
    ]);
    writeFileSync(join(dir, "app/local.conf"), "");
    expect(await notPackedIn(dir)).toEqual(["app/local.conf"]);
  });

  test("`apply` leaves ignored data to the node's guard, but not a folder of certificates", async () => {
    const volumes = ["./pg:/var/lib/db", "./certs:/var/lib/acme"];
    const dir = stack({ volumes }, { ".gitignore": "pg\ncerts", ...empty("pg/table", "certs/a.pem") });
    expect(await notPackedIn(dir)).toEqual(["certs", "pg"]);
    expect(await notPackedIn(dir, { guardsData: true })).toEqual(["certs"]);
  });
});

test.each([
  ["COPY dist /app", ["dist"]],
  ['copy --chown=1 ["a b.txt", "/app/"]', ["a b.txt"]],
  ["ADD \\\n  /dist/x.js \\\n  # a comment\n  *.txt /app/", ["a b.txt", "dist/x.js"]],
  ["ARG OUT=none\nCOPY ${OUT}/x.js /", ["dist/x.js"]],
  ["RUN --mount=type=bind,source=dist,target=/d true", ["dist"]],
  ["COPY --from=extra y /", ["more/y"]],
  ["COPY conf /conf", ["conf/local.yml"]],
  ["COPY . .", []],
  ["COPY --from=busybox dist /", []],
  ["COPY unsent /", []],
  ["RUN <<EOF\nCOPY dist /\nEOF", []],
  ["FROM base AS dev\nCOPY dist /\nFROM base", []],
  ["FROM base AS dev\nCOPY dist /\nFROM base\nCOPY --from=dev /a /a", ["dist"]],
])("a Dockerfile with %j needs %j", async (lines, expected) => {
  const dir = stack(
    { build: { args: { OUT: "dist" }, additional_contexts: { extra: "./more" } } },
    {
      Dockerfile: `\ufeffFROM base\n${lines}\n`.replaceAll("\n", "\r\n"),
      ".gitignore": "dist\n*.txt\nunsent\ny\nlocal.*",
      ".dockerignore": "unsent\n",
      ...empty("dist/x.js", "a b.txt", "unsent", "more/y", "conf/a", "conf/local.yml"),
    },
  );
  expect(await notPackedIn(dir)).toEqual(expected);
});

test("an empty submodule and an LFS pointer are refused where they are used", async () => {
  const files = {
    ".gitmodules": ["theme", "lib", "docs"].map((name) => `[submodule "${name}"]\n\tpath = ${name}\n`).join(""),
    ...{ "theme/": "", "lib/": "", "docs/": "", "m.bin": POINTER, "image/w.bin": POINTER, "unused.bin": POINTER },
  };
  const dir = stack({ volumes: ["./theme:/t:ro", "./lib/conf:/c:ro", "./m.bin:/m:ro"], build: "image" }, files);
  expect(await notPackedIn(dir)).toEqual(["image/w.bin", "lib", "m.bin", "theme"]);
  expect((await refusalOf(dir)).message).toMatch(/git submodule update.*git lfs pull/s);
  writeFileSync(join(dir, ".tugdignore"), "*.bin\nlib\ntheme");
  expect(await notPackedIn(dir)).toEqual([]);
});

describe("an env file, a key or a dump", () => {
  const KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA\n";
  const names = [".env.bak", "prod.env", "secrets.json", "tls.key", "id_ed25519", "dump.sql.gz", "app.sqlite3"];
  const inside = (folder: string) => ({
    ...empty(...names.map((name) => folder + name)),
    [`${folder}deploy`]: KEY,
    [`${folder}app.conf_backup`]: "DBPASS=hunter2\n",
  });

  test("is not packed if nothing uses it, and other files are", async () => {
    const others = empty("README.md", "environment.py", "id_ed25519.pub", "secrets.md");
    expect(await packedFiles(stack({}, { ...inside(""), ...others }))).toEqual(Object.keys(others));
  });

  test("is packed in a mount, in a build context after .dockerignore, and on request", async () => {
    const files = { ...inside("conf/"), ...inside("image/"), ...inside(""), ".tugdignore": "!/tls.key" };
    const app = { volumes: ["./conf:/c:ro"], build: "image", env_file: "prod.env" };
    const packed = await packedFiles(stack(app, { ...files, "image/.dockerignore": "*\n!tls.key" }));
    const expected = [...Object.keys(inside("conf/")), "image/.dockerignore", "image/tls.key", "prod.env", "tls.key"];
    expect(packed).toEqual(expected.sort());
  });

  test("is packed if a node's var can select it", async () => {
    const files = { "tugd.yaml": "vars: [STAGE]", ...empty("env/a.env", "env/b.env", "c.env") };
    expect(await packedFiles(stack({ env_file: "env/${STAGE}.env" }, files))).toEqual(["env/a.env", "env/b.env"]);
  });
});
