import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { generateSigningKey } from "../../../../src/bundle/signature.ts";
import { openBundle } from "../../../../src/bundle/unpack.ts";
import { bundleRefusals } from "../../../../src/node/stack/prepare/refusals/bundle.ts";
import { defaultConfig } from "../../../../src/platform/config.ts";
import { systemDisk } from "../../../../src/platform/disk.ts";
import { archiveOf, bundleOf, COMPOSE, inspect, manifest } from "../../../bundle/archives.ts";
import { tempDir } from "../../../lab/index.ts";

const codes = (bundle, config = {}, stack = "shop") =>
  bundleRefusals(bundle, { stack, config: { ...defaultConfig(), ...config } }).map(({ code }) => code);
const secret = (path, name = "A") => ({ entries: [{ var: name, path }] });

test.each([
  [{ renderer: "helm" }, {}, "BUNDLE_RENDERER"],
  [{ env_id: "prod" }, { env_id: "staging" }, "BUNDLE_ENV_MISMATCH"],
  [{ env_id: "prod" }, { env_id: "prod" }, undefined],
  [{}, { env_id: "prod" }, undefined],
  ...[
    "../prod/db",
    "a/../../b",
    "/db",
    "a//b",
    "db/",
    ".",
    "",
    "%2e%2e/x",
    "db?version=1",
    "a#b",
    "..\\x",
    "..;/x",
    ".\t./x",
  ].map((path) => [secret(path), {}, "MANIFEST_PATH"]),
  [secret("billing/api.v2/a..b"), {}, undefined],
  [secret("db", "A\nB"), {}, "MANIFEST_INVALID"],
  [{ values: { "A=B": "" } }, {}, "MANIFEST_INVALID"],
  [secret("db", "DOCKER_HOST"), {}, undefined],
  [{ vars: ["COMPOSE_PORT"] }, {}, undefined],
  [{ values: { COMPOSE_PROFILES: "debug" } }, {}, undefined],
  [{ ...secret("db"), registries: { r: { username: "u", password: "${A}" } } }, {}, undefined],
  [{ ...secret("db"), registries: { r: { username: "u", password: "${B}" } } }, {}, "MANIFEST_INVALID"],
  [{ ...secret("db"), registries: { r: { username: "${U}", password: "${A}" } } }, {}, "MANIFEST_INVALID"],
  [{ allow_privileged: true }, {}, undefined],
  [{ allow_privileged: true }, { privileged_stacks: ["shop"] }, undefined],
  [{ allow_privileged: true }, { privileged_stacks: [] }, "PRIVILEGED_REFUSED"],
])("the manifest %j on the node %j: %s", async (fields, config, code) => {
  expect(codes(await inspect(archiveOf([manifest(fields)])), config)).toEqual(code ? [code] : []);
});

describe("trusted_keys", () => {
  const [ours, theirs] = [generateSigningKey(), generateSigningKey()];
  const pack = (key?, files = {}) =>
    bundleOf(tempDir({ "compose.yaml": COMPOSE, ...files }), {
      stack: "shop",
      signingKey: key && join(tempDir({ key: `\ufeff${key.keyFile.replaceAll("\n", "\r\n")}` }), "key"),
    });
  const trusting = { trusted_keys: [ours.publicKey] };

  test("a bundle signed by any trusted key passes, also when it is opened again", async () => {
    const { bundle, sha } = await pack(ours);
    expect(codes(bundle, trusting)).toEqual([]);
    expect(codes(await openBundle(systemDisk, bundle), { trusted_keys: [theirs.publicKey, ours.publicKey] })).toEqual(
      [],
    );
    expect((await pack()).sha).toBe(sha);
  });

  test("no signature, another key's, another stack's and an empty list are refused", async () => {
    expect(codes((await pack()).bundle, trusting)).toEqual(["BUNDLE_UNSIGNED"]);
    expect(codes((await pack(theirs)).bundle, trusting)).toEqual(["BUNDLE_UNSIGNED"]);
    expect(codes((await pack(ours)).bundle, trusting, "other")).toEqual(["BUNDLE_UNSIGNED"]);
    expect(codes((await pack(ours)).bundle, { trusted_keys: [] })).toEqual(["BUNDLE_UNSIGNED"]);
  });

  test("a signature does not carry over to other content, nor to another key's name", async () => {
    const signatureOf = async (key) => readFileSync(join((await pack(key)).bundle.dir, "bundle.sig"), "utf8");
    const { dir } = (await pack()).bundle;
    const members = ["bundle.json", "compose.yaml"].map((path) => ({ path, content: readFileSync(join(dir, path)) }));
    const signedWith = (content, ...more) => inspect(archiveOf([...members, ...more, { path: "bundle.sig", content }]));
    expect(codes(await signedWith(await signatureOf(ours)), trusting)).toEqual([]);
    expect(codes(await signedWith(await signatureOf(ours), { path: "extra" }), trusting)).toEqual(["BUNDLE_UNSIGNED"]);
    const renamed = (await signatureOf(theirs)).replace(theirs.publicKey, ours.publicKey);
    expect(codes(await signedWith(renamed), trusting)).toEqual(["BUNDLE_UNSIGNED"]);
  });
});
