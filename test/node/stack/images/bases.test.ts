import { expect, test } from "vitest";
import { imagesRead } from "../../../../src/bundle/uses/dockerfile.ts";
import { buildOrder, builtWith } from "../../../../src/node/stack/prepare/images/build.ts";

test.each([
  ["FROM app", ["app"]],
  ["ARG BASE=other\nfrom --platform=linux/amd64 $BASE:1", ["given:1"]],
  ["ARG OWN=app\nFROM $OWN", ["app"]],
  ["FROM app AS app\nFROM app", ["app"]],
  ["FROM unused AS dev\nFROM app", ["app"]],
  ["FROM tools AS build\nFROM app\nCOPY --from=build /a /a\nCOPY --from=assets /b /b", ["app", "assets", "tools"]],
  ["FROM app\nRUN --mount=from=tools,target=/t true", ["app", "tools"]],
])("the images that %j reads are found", (text, images) => {
  expect(imagesRead(text, new Map([["BASE", "given"]]))).toEqual(images);
});

const bases = new Map([
  ["report", ["cron"]],
  ["cron", ["web"]],
  ["web", []],
  ["proxy", []],
]);

test("an image is built after its bases, and a circle is left to the builder", () => {
  expect(buildOrder(bases, [...bases.keys()])).toEqual([["web", "proxy"], ["cron"], ["report"]]);
  expect(buildOrder(bases, [])).toEqual([]);
  expect(buildOrder(new Map([...bases, ["web", ["cron"]]]), ["web", "cron", "proxy"])).toEqual([
    ["proxy"],
    ["web", "cron"],
  ]);
});

test("what starts from a changed image is built again, and a base only if it is gone", () => {
  expect([...builtWith(bases, ["web"])]).toEqual(["web", "cron", "report"]);
  expect([...builtWith(bases, ["report"])]).toEqual(["report"]);
  expect([...builtWith(bases, ["report"], ["cron", "proxy"])]).toEqual(["report", "cron"]);
});
