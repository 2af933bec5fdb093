import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

/** A layer imports only from those after it. */
const LAYERS = "main.ts cli handoff hub dashboard node bundle platform protocol core".split(" ");
const WITHOUT_IO = ["hub/placement/rules/", "hub/rollouts/rules/", "protocol/", "core/"];
const PURE_PACKAGES = [
  "zod",
  "@exodus/bytes/encoding-lite.js",
  "lossless-json",
  "node:buffer",
  "node:crypto",
  "node:path",
  "node:net",
  "node:util",
];

const src = fileURLToPath(new URL("../src", import.meta.url));
const files = readdirSync(src, { recursive: true, encoding: "utf8" }).filter((path) => path.endsWith(".ts"));
const layerOf = (path) => path.split("/")[0];

const imports = files.flatMap((file) =>
  [
    ...readFileSync(join(src, file), "utf8").matchAll(
      /(?:^(?:import .*|export .*|\}) from |^import |\bimport\()"([^"]+)"/gm,
    ),
  ].map(([, name]) => {
    const path = name.startsWith(".") ? join(dirname(file), name) : undefined;
    return { file, from: layerOf(file), to: path && layerOf(path), name, text: `${file} imports ${name}` };
  }),
);
const offenders = (isWrong) => imports.filter(isWrong).map(({ text }) => text);

test("every source file is in a known layer", () => {
  expect([...new Set(files.map(layerOf))].sort()).toEqual(LAYERS.toSorted());
  expect(imports.length).toBeGreaterThan(files.length);
});

test("imports point down the layers", () => {
  expect(offenders(({ from, to }) => LAYERS.includes(to) && LAYERS.indexOf(to) < LAYERS.indexOf(from))).toEqual([]);
});

test("the node and the hub never import each other", () => {
  expect(offenders(({ from, to }) => [from, to].sort().join() === "hub,node")).toEqual([]);
});

test("the layers of rules import nothing that does I/O", () => {
  expect(
    offenders(
      ({ file, to, name }) =>
        WITHOUT_IO.some((folder) => file.startsWith(folder)) && !to && !PURE_PACKAGES.includes(name),
    ),
  ).toEqual([]);
});
