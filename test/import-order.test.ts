import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

/** A layer imports only from those after it. */
const LAYERS =
  "main.ts cli agent hub handoff release state bundle clients system placement rollout protocol core".split(" ");
const WITHOUT_IO = ["placement", "rollout", "protocol", "core"];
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
    return { from: layerOf(file), to: path && layerOf(path), name, text: `${file} imports ${name}` };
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

test("the agent and the hub never import each other", () => {
  expect(offenders(({ from, to }) => [from, to].sort().join() === "agent,hub")).toEqual([]);
});

test("the layers of rules import nothing that does I/O", () => {
  expect(offenders(({ from, to, name }) => WITHOUT_IO.includes(from) && !to && !PURE_PACKAGES.includes(name))).toEqual(
    [],
  );
});
