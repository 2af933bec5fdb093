import { randomBytes } from "node:crypto";
import { chmodSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { LIMITS } from "../../src/bundle/limits.ts";
import { inspectBundle, openBundle, unpackBundle } from "../../src/bundle/unpack.ts";
import { Failure } from "../../src/core/failure.ts";
import { systemDisk } from "../../src/platform/disk.ts";
import { tempDir } from "../lab/index.ts";
import { archiveOf, bundleOf, COMPOSE, chunksOf, failureOf, inspect, manifest, tarOf } from "./archives.ts";

const link = (path, linkpath) => ({ path, linkpath, type: "SymbolicLink" });
const good = [manifest(), { path: "compose.yaml", content: COMPOSE }];
const ANY_SHA = "0".repeat(64);

async function refusal(source, sha = ANY_SHA) {
  const parent = tempDir();
  const error = await failureOf(unpackBundle(systemDisk, source, { sha, dir: join(parent, "bundle") }));
  expect(readdirSync(parent)).toEqual([]);
  return error;
}

test.each([
  ["a duplicate entry", [{ path: "a" }, { path: "./a" }], /twice/],
  ["a file in a folder's place", [{ path: "a/b" }, { path: "a" }], /twice/],
  ["an absolute entry", [{ path: "/a" }], /absolute/],
  ["a `..` entry", [{ path: "a/../../b" }], /`\.\.`/],
  ["a device", [{ path: "d", type: "CharacterDevice" }], /CharacterDevice/],
  ["a pipe", [{ path: "d", type: "FIFO" }], /FIFO/],
  ["a hard link", [{ path: "h", type: "Link", linkpath: "compose.yaml" }], /Link/],
  ["an absolute link", [link("l", "/tmp")], /leaves/],
  ["a link above the root", [link("a/l", "../..")], /leaves/],
  ["a link that leaves through another", [link("a", "b/.."), link("b", ".")], /leaves/],
  ["a loop of links", [link("a", "b"), link("b", "a")], /loops/],
  ["a file beneath a link", [link("a", "."), { path: "a/b" }], /beneath a link/],
  ["an escape in a name", [{ path: "a\u001b[2J" }], /control/],
  ["a folder for a signature", [{ path: "bundle.sig/x" }], /must be a file/],
  ["a size past the limit", [{ path: "big", size: LIMITS.unpackedBytes + 1 }], /512 MiB/],
  ["an oversized header", [{ path: "x", type: "ExtendedHeader", size: 2 ** 30 }], /oversized/],
])("refuses %s, on the hub and on a node, and leaves nothing behind", async (_, members, message) => {
  const archive = archiveOf([...good, ...members]);
  const expected = { code: "BUNDLE_INVALID", message: expect.stringMatching(message) };
  expect(await failureOf(inspect(archive))).toMatchObject(expected);
  expect(await refusal(chunksOf(archive))).toMatchObject(expected);
});

test.each([
  ["nothing", Buffer.alloc(0)],
  ["a web page", Buffer.from("<html>Sign in</html>")],
  ["gzip of something else", gzipSync(randomBytes(2000))],
  ["an archive without its gzip trailer", archiveOf(good).subarray(0, -4)],
  ["an archive without its end", gzipSync(tarOf(good).subarray(0, -1024))],
  ["a second archive behind the first", gzipSync(Buffer.concat([tarOf(good), tarOf([{ path: "x" }])]))],
  ["no manifest", archiveOf(good.slice(1))],
  ["a manifest that is not JSON", archiveOf([{ path: "bundle.json", content: "{" }])],
  ["a manifest of a newer format", archiveOf([manifest({ format: 99 })])],
  ["a stack's name that is a path", archiveOf([manifest({ stack: "../x" })])],
  ["a data folder outside the stack", archiveOf([manifest({ data: ["../x"] })])],
])("refuses %s", async (_, bytes) => {
  expect(await failureOf(inspect(bytes))).toMatchObject({ code: "BUNDLE_INVALID" });
});

test("refuses too many entries while they stream", { tags: ["slow"] }, async () => {
  async function* endless() {
    for (let at = 0; ; at += 1000) {
      yield gzipSync(tarOf(Array.from({ length: 1000 }, (_, i) => ({ path: `f${at + i}` }))).subarray(0, -1024));
    }
  }
  expect((await failureOf(inspectBundle(endless()))).message).toContain(`${LIMITS.entries} files`);
});

test("refuses endless padding, and closes the source", { tags: ["slow"] }, async () => {
  const zeros = gzipSync(Buffer.alloc(2 ** 24));
  let closed = false;
  async function* endless() {
    try {
      for (;;) yield zeros;
    } finally {
      closed = true;
    }
  }
  expect((await failureOf(inspectBundle(endless()))).message).toContain("640 MiB");
  await expect.poll(() => closed, { timeout: 30_000 }).toBe(true);
});

test("refuses other content than the sha names", async () => {
  expect(await refusal(chunksOf(archiveOf(good)))).toMatchObject({ code: "BUNDLE_SHA_MISMATCH" });
});

test("a lost connection is not taken for a damaged bundle", async () => {
  const lost = new Failure("HUB_UNAVAILABLE", "The connection was lost.");
  async function* cut() {
    yield archiveOf([...good, { path: "big", content: randomBytes(200_000) }]).subarray(0, 100_000);
    throw lost;
  }
  expect(await refusal(cut())).toBe(lost);
});

test("reads no further ahead than the disk takes", async () => {
  const archive = archiveOf([{ path: "big", content: randomBytes(2 ** 24) }, ...good]);
  let [read, written, lead] = [0, 0, 0];
  async function* source() {
    for await (const chunk of chunksOf(archive, 65_536)) {
      read += chunk.length;
      yield chunk;
    }
  }
  const create = async (path, content) => {
    if (path.endsWith("bundle.json")) return;
    for await (const chunk of content) {
      written += chunk.length;
      lead = Math.max(lead, read - written);
      await new Promise(setImmediate);
    }
  };
  await unpackBundle({ ...systemDisk, create }, source(), {
    sha: (await inspect(archive)).sha,
    dir: join(tempDir(), "b"),
  });
  expect(lead).toBeLessThan(2 ** 20);
});

test("drops set-user-id bits, and makes the folders that an archive does not name", async () => {
  const archive = archiveOf([...good, { path: "a/b/run", mode: 0o6777 }, { path: "a/", type: "Directory", mode: 0 }]);
  const place = { sha: (await inspect(archive)).sha, dir: join(tempDir(), "bundle") };
  const { files } = await unpackBundle(systemDisk, chunksOf(archive, 7), place);
  expect(files.map(({ path }) => path)).toEqual(["a", "a/b", "a/b/run", "compose.yaml"]);
  expect(["a", "a/b", "a/b/run"].map((path) => statSync(join(place.dir, path)).mode & 0o7777)).toEqual([
    0o755, 0o755, 0o755,
  ]);
});

test.each([
  ["changed", (dir) => writeFileSync(join(dir, "a"), "2")],
  ["added", (dir) => writeFileSync(join(dir, "b"), "")],
  ["removed", (dir) => rmSync(join(dir, "a"))],
  ["made executable", (dir) => chmodSync(join(dir, "a"), 0o755)],
])("an unpacked bundle opens again until a file is %s", async (_, spoil) => {
  const { bundle } = await bundleOf(tempDir({ "compose.yaml": COMPOSE, a: "1" }));
  expect(await openBundle(systemDisk, bundle)).toEqual(bundle);
  spoil(bundle.dir);
  expect(await failureOf(openBundle(systemDisk, bundle))).toMatchObject({ code: "BUNDLE_SHA_MISMATCH" });
});
