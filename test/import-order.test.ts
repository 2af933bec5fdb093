import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

/** A layer imports only from those after it. */
const LAYERS = "main.ts cli handoff hub dashboard node bundle platform protocol core".split(" ");
const WITHOUT_IO = [
  ...["spec", "desired", "past", "move", "revision"].map((name) => `hub/reconcile/${name}.ts`),
  "hub/auth/rights.ts",
  "hub/placement/rules/",
  "hub/rollouts/rules/",
  "protocol/",
  "core/",
];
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
const files = readdirSync(src, { recursive: true, encoding: "utf8" }).filter((path) => /\.tsx?$/.test(path));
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

/** Within the hub, too, a folder or file uses only those after it. Types may come from anywhere. */
const HUB_ORDER =
  `open.ts modules.ts backup upgrades checkin images moves overview tasks runs notify sources sync stacks metrics fleet declared install rollouts waits.ts nodes placement storage.ts
  secrets reconcile status bundles sign-in http auth keys store settings.ts hub.ts`.split(/\s+/);
/** It gathers every folder's migrations, so that the store can bring a database up to date. */
const SCHEMA = "hub/store/schema.ts";

const usedInHub = new Map(
  files
    .filter((file) => layerOf(file) === "hub")
    .map((file) => {
      const names = readFileSync(join(src, file), "utf8").matchAll(/^import (?!type )[^;]*?"(\.[^"]+)";/gm);
      return [file, [...names].map(([, name]) => join(dirname(file), name)).filter((path) => layerOf(path) === "hub")];
    }),
);

test("the hub's folders use only those below them", () => {
  const rank = (path) => HUB_ORDER.indexOf(path.split("/")[1]);
  expect([...usedInHub.keys()].filter((file) => rank(file) < 0)).toEqual([]);
  const upward = [...usedInHub].flatMap(([file, used]) =>
    used.filter((path) => file !== SCHEMA && rank(path) < rank(file)).map((path) => `${file} imports ${path}`),
  );
  expect(upward).toEqual([]);
});

test("no files of the hub import each other in a circle", () => {
  const clear = new Set();
  const follow = (file, path) => {
    expect(path, `a circle through ${file}`).not.toContain(file);
    if (!clear.has(file)) for (const used of usedInHub.get(file) ?? []) follow(used, [...path, file]);
    clear.add(file);
  };
  for (const file of usedInHub.keys()) follow(file, []);
});
