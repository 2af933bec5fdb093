import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { unpackBundle } from "../../../src/bundle/unpack.ts";
import { systemDisk } from "../../../src/platform/disk.ts";
import { archiveOf, COMPOSE, chunksOf, inspect, manifest, tarOf } from "../../bundle/tars.ts";
import { confined } from "../confined.ts";
import { type Fuzzer, unlessRefused } from "../fuzzer.ts";
import { damaged, expand, listOf, lists, MIB, type Text } from "../texts.ts";

const tar = tarOf([
  manifest(),
  { path: "compose.yaml", content: COMPOSE },
  { path: "l", type: "SymbolicLink", linkpath: "compose.yaml" },
  { path: "p", type: "ExtendedHeader", content: "10 size=0\n" },
  { path: "z" },
]);
let soundSha: string;

/** So that damage gets past the first check. */
function mendChecksums(bytes) {
  for (let at = 0; at < bytes.length; at += 512) {
    const block = bytes.subarray(at, at + 512);
    if (!block.includes("ustar")) continue;
    const sum = block.fill(" ", 148, 156).reduce((total, byte) => total + byte, 0);
    block.write(`${sum.toString(8).padStart(6, "0")}\0`, 148);
  }
}

const damage: Fuzzer<{ layer: string; edits: [number, number][] }> = {
  name: "any damage to an archive gives a named error or the same bundle, and no write outside its folder",
  codes: ["BUNDLE_INVALID", "BUNDLE_SHA_MISMATCH"],
  runs: 60,
  inputs: fc.record({
    layer: fc.constantFrom("gzip", "tar", "headers"),
    edits: fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 6 }),
  }),
  async check({ layer, edits }, dir) {
    soundSha ??= (await inspect(gzipSync(tar))).sha;
    const bytes = layer === "gzip" ? gzipSync(tar) : Buffer.from(tar);
    for (const [at, byte] of edits) bytes[at % bytes.length] = byte;
    if (layer === "headers") mendChecksums(bytes);
    const source = chunksOf(layer === "gzip" ? bytes : gzipSync(bytes));
    await confined(dir, (disk, folder) => unpackBundle(disk, source, { sha: soundSha, dir: folder }));
  },
};

/** Stands for the folder above the bundle's, so that an absolute name leads nowhere but to the fuzzer's own files. */
const ABOVE = "<above>";
const path = fc
  .tuple(
    fc.constantFrom(...Array(10).fill(""), `${ABOVE}/`, `/${ABOVE}/bundle/`),
    fc.array(fc.constantFrom("a", "b", "c", "a", "b", "..", "."), { minLength: 1, maxLength: 3 }),
  )
  .map(([start, parts]) => start + parts.join("/"));
const link = (from, linkpath) => ({ path: from, type: "SymbolicLink", linkpath });

const names: Fuzzer<object[]> = {
  name: "no mix of names and links makes tugd write or point outside the bundle",
  codes: [],
  runs: 60,
  inputs: fc.array(
    fc.oneof(
      fc.record({ path, type: fc.constantFrom("File", "Directory") }),
      fc.record({ path, type: fc.constant("SymbolicLink"), linkpath: path }),
    ),
    { maxLength: 4 },
  ),
  extremes: {
    "a file 40 folders deep": [{ path: `${"a/".repeat(40)}b` }],
    "a chain of 100 links": Array.from({ length: 100 }, (_, n) => link(`l${n}`, `l${n + 1}`)),
    "links that double at each step": Array.from({ length: 30 }, (_, n) =>
      link(`l${n}`, n ? `l${n - 1}/l${n - 1}` : "."),
    ),
  },
  check: (members, dir) =>
    confined(dir, async (disk, folder) => {
      const placed = JSON.parse(JSON.stringify(members).replaceAll(ABOVE, dirname(folder)));
      const archive = archiveOf([manifest(), ...placed]);
      const sha = (await unlessRefused(["BUNDLE_INVALID"], () => inspect(archive)))?.sha;
      const unpacking = unpackBundle(disk, chunksOf(archive), { sha: sha ?? "0".repeat(64), dir: folder });
      if (!sha) {
        await assert.rejects(unpacking, { code: "BUNDLE_INVALID" });
        return assert(!existsSync(folder));
      }
      const { files } = await unpacking;
      assert(!JSON.stringify(members).includes(ABOVE), "An absolute name was accepted.");
      for (const file of files) {
        const target = (await systemDisk.realPath(join(folder, file.path))) ?? folder;
        assert(`${target}/`.startsWith(`${folder}/`), `${file.path} points at ${target}.`);
      }
    }),
};

const sound = { ...JSON.parse(manifest().content), data: ["db"], entries: [{ var: "A", path: "db", key: "k" }] };
const manifests: Fuzzer<Text> = {
  name: "any bundle.json is read or refused by name",
  codes: ["BUNDLE_INVALID"],
  runs: 40,
  inputs: damaged(sound),
  extremes: {
    "lists 100,000 deep": ['{"format":', ...lists(100_000), "}"],
    "10,000 wrong entries": ['{"format":1,"renderer":"compose","stack":"a","entries":', ...listOf("{}", 10_000), "}"],
    "2 MiB of spaces": [[" ", 2 * MIB]],
  },
  check: (text) => inspect(archiveOf([{ path: "bundle.json", content: expand(text) }])),
};

export const bundles = [damage, names, manifests];
