import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { parseGitConfig } from "../../src/bundle/git.ts";
import { describeWith, tempDir, writeFiles } from "../lab/index.ts";
import { composeOf, packedFiles, workTree } from "./folders.ts";

const shop = (...names: string[]) => ({
  "shop/compose.yaml": composeOf({}),
  ...Object.fromEntries(names.map((name) => [`shop/${name}`, ""])),
});
let home: string;

beforeEach(() => {
  home = tempDir();
  const env = { HOME: home, XDG_CONFIG_HOME: undefined, GIT_CONFIG_GLOBAL: undefined, GIT_CONFIG_NOSYSTEM: "1" };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
});
afterEach(() => vi.unstubAllEnvs());

test("a .gitignore above the folder, info/exclude and the user's file all count, the nearest most", async () => {
  writeFiles(home, { ".config/git/ignore": "a\nd\n" });
  const rules = { ".git/info/exclude": "b\n!d\ne\n", ".gitignore": "/shop/c\n!e\nf", "shop/.tugdignore": "!f" };
  expect(await packedFiles(join(workTree({ ...rules, ...shop(..."abcdef") }), "shop"))).toEqual(["d", "e", "f"]);
});

test("the user's file is the one that Git's configuration names, through a conditional include", async () => {
  const top = workTree(shop("a", "b", "c"));
  writeFiles(home, {
    ".gitconfig": `[core]\nexcludesfile = ~/a\n[includeIf "gitdir:${top}/"]\n\tpath = work\n[includeIf "gitdir:/other/"]\n\tpath = other`,
    work: '[Core] excludesFile = "~/my b" ; a comment',
    other: "[core]\nexcludesfile = ~/c",
    ...{ a: "a", "my b": "b", c: "c" },
  });
  expect(await packedFiles(join(top, "shop"))).toEqual(["a", "c"]);
});

test("a stack's folder that is ignored whole is a build's output, and is packed", async () => {
  expect(await packedFiles(join(workTree({ ".gitignore": "*", ...shop("a") }), "shop"))).toEqual(["a"]);
});

test("Git's configuration is read with its quotes, escapes and continued lines", () => {
  expect(parseGitConfig('[a "B.\\"c"]\n  Key = x" #y "\\\nz # no\n;[b]\nflag\n')).toEqual([
    ['a.B."c.key', "x #y z"],
    ['a.B."c.flag', "true"],
  ]);
});

describeWith(["git"], "beside Git itself", () => {
  const git = (dir: string, ...args: string[]) =>
    execFileSync("git", ["-c", "user.name=a", "-c", "user.email=a@example.com", ...args], { cwd: dir, stdio: "pipe" });
  const long = `out/${"n".repeat(200)}`;

  test.each([
    ["2", "sha1"],
    ["3", "sha1"],
    ["4", "sha1"],
    ["2", "sha256"],
  ])("what is tracked is not ignored (index %s, %s)", async (version, format) => {
    const top = tempDir({ ".gitignore": "out\n*.tmp", ...shop(long, "out/z", "out/new", "a.tmp", "b.tmp") });
    git(top, "init", `--object-format=${format}`);
    git(top, "add", "-f", `shop/${long}`, "shop/out/z");
    git(top, "add", "-f", ...(version === "2" ? [] : ["--intent-to-add"]), "shop/a.tmp");
    git(top, "update-index", `--index-version=${version}`);
    expect(await packedFiles(join(top, "shop"))).toEqual(["a.tmp", long, "out/z"]);
  });

  test("a linked work tree has the rules of its repository, and a repository inside has its own", async () => {
    const [main, linked] = [tempDir({ ".gitignore": "*.tmp", ...shop() }), join(tempDir(), "linked")];
    for (const args of [["init"], ["add", "."], ["commit", "-m", "."], ["worktree", "add", linked]]) git(main, ...args);
    writeFiles(main, { ".git/info/exclude": "notes" });
    writeFiles(linked, shop("notes", "a.tmp", "b", "inner/notes", "inner/a.tmp", "inner/b"));
    git(join(linked, "shop/inner"), "init");
    writeFiles(linked, { "shop/inner/.git/info/exclude": "b" });
    expect(await packedFiles(join(linked, "shop"))).toEqual(["b", "inner/a.tmp", "inner/notes"]);
  });
});
