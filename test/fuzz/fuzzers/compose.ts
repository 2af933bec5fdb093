import assert from "node:assert/strict";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { manifestSchema } from "../../../src/bundle/manifest.ts";
import { packWarnings } from "../../../src/bundle/pack.ts";
import { readStackFolder } from "../../../src/bundle/stack-folder.ts";
import { ModelSections } from "../../../src/handoff/compose/found-model.ts";
import { likelySecrets } from "../../../src/handoff/compose/plan.ts";
import { parseModel } from "../../../src/node/stack/prepare/render/compose-model.ts";
import { renderModel } from "../../../src/node/stack/prepare/render/model.ts";
import { composeText } from "../../../src/node/stack/prepare/stage/model-file.ts";
import { mountSources } from "../../../src/node/stack/prepare/stage/relocate.ts";
import { describeServices } from "../../../src/node/stack/prepare/stage/services.ts";
import { defaultConfig } from "../../../src/platform/config.ts";
import { systemDisk } from "../../../src/platform/disk.ts";
import { type Fuzzer, unlessRefused } from "../fuzzer.ts";
import { damaged, expand, listOf, lists, piecesOf, type Text } from "../texts.ts";
import { YAML_EXTREMES, YAML_PIECES } from "../yaml.ts";

const codes = ["COMPOSE_INVALID", "BUNDLE_PATH", "BUNDLE_INVALID", "ENV_INCOMPLETE", "PRIVILEGED_REFUSED"] as const;
const config = defaultConfig();
const manifest = manifestSchema.parse({ format: 1, renderer: "compose", stack: "shop" });
const REJECTED = { ok: false, stdout: "", stderr: "no" };

/** Gives `work` a stack's folder. It is also where rendering expects the project, so that no file need be laid out. */
async function inFolder<T>(dir: string, compose: string, work: (folder: string) => Promise<T>): Promise<T> {
  const folder = join(dir, "project");
  mkdirSync(folder);
  writeFileSync(join(folder, "compose.yaml"), compose);
  try {
    return await work(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Renders on a disk that only reads, and fails on a write that would leave `dir`. Compose always gives `answer`. */
function render(dir: string, answer: object) {
  const inside = async (path: string) => assert(join(path).startsWith(`${dir}/`), `A write to ${path}.`);
  const { read, stat, realPath, readLink } = systemDisk;
  const writes = { makeFolder: inside, create: inside, remove: inside, hardLink: (_, path) => inside(path) };
  const tools = { disk: { read, stat, realPath, readLink, ...writes }, compose: { run: async () => answer } };
  const bundle = { manifest, dir: join(dir, "project"), files: [{ kind: "file", path: "compose.yaml" }] };
  return renderModel(tools, { bundle, stack: "shop", config, workDir: dir, vars: {}, secrets: new Map() });
}

const PATHS = piecesOf([..."./~:$a", "..", "../", "compose.yaml", "\\0", "\\ud800", "${A}", "a".repeat(300)], 4);
const PLACES = [
  "include: [@]",
  "include: [{path: compose.yaml, env_file: @}]",
  "include: [{path: compose.yaml, project_directory: @}]",
  "services: {a: {extends: {file: @}}}",
  "services: {a: {env_file: @}}",
  "services: {a: {build: @, volumes: [@]}}",
  "name: @",
];
const written = {
  name: "shop",
  include: ["a.yaml", { path: ["compose.yaml"], env_file: "a.env", project_directory: "a" }],
  services: {
    app: {
      extends: { file: "compose.yaml", service: "db" },
      env_file: [{ path: "a.env" }],
      build: { context: "." },
      volumes: [".:/a", { type: "bind", source: "a", read_only: true }],
      pre_start: [{ label_file: "a" }],
    },
  },
  secrets: { a: { file: "a" } },
};
const merges = Array.from({ length: 30 }, (_, n) => `a${n + 1}: &a${n + 1} {<<: [*a${n}, *a${n}]}\n`);

const files: Fuzzer<Text> = {
  name: "any Compose file can be packed and looked through, or gives a named error",
  codes,
  runs: 70,
  inputs: fc.oneof(
    piecesOf(["services", "include", "name", "env_file", "!reset ", "\u2028", ...YAML_PIECES], 20),
    damaged(written),
    fc.tuple(fc.constantFrom(...PLACES), PATHS).map(([place, path]) => [place.split("@").join(`"${expand(path)}"`)]),
  ),
  extremes: {
    ...YAML_EXTREMES,
    "merges that double 30 times": ["a0: &a0 {}\n", ...merges],
    "a merge of itself": ["&a {<<: *a}"],
    "a path with a NUL": ['include: ["a\\0"]'],
    "a name of 300 letters": ["include: [", ["a", 300], "]"],
    "a path of 100,000 folders": ["include: [", ["a/", 100_000], "]"],
    "1,000 services that share 1,000 mounts": [
      "x-a: &a {volumes: ",
      ...listOf("./a", 1000),
      "}\nservices:\n",
      ["  s#{n}: *a\n", 1000],
    ],
    "a text of 500 kB, 2,000 times": [
      "x-a: &a $",
      ["a", 500_000],
      "\nservices: {a: {env_file: ",
      ...listOf("*a", 2000),
      "}}",
    ],
    "4 MB of list items": ["a: ", ...listOf("a", 2_000_000)],
  },
  check: (text, dir) =>
    inFolder(dir, expand(text), async (folder) => {
      const packed = await unlessRefused([...codes, "MANIFEST_INVALID"], () => readStackFolder(systemDisk, folder));
      if (packed) await packWarnings(packed);
      await render(dir, REJECTED);
    }),
};

const PROJECT = "<project>";
const resolved = {
  name: "shop",
  services: {
    app: {
      image: "app",
      build: {
        context: PROJECT,
        dockerfile: "Dockerfile",
        args: { A: null },
        additional_contexts: { a: "service:db" },
        secrets: [{ source: "a" }],
      },
      environment: { PASSWORD: "hunter2", A: null },
      depends_on: { db: { condition: "service_started" } },
      deploy: { replicas: 1, restart_policy: { condition: "any" } },
      networks: { default: null },
      volumes: [
        { type: "bind", source: `${PROJECT}/a`, target: "/a", bind: { propagation: "private" } },
        { type: "bind", source: "/etc/localtime", target: "/b", read_only: true },
        { type: "volume", source: "bound", target: "/c", volume: { subpath: "c" } },
      ],
      volumes_from: ["db"],
      configs: [{ source: "a" }],
      security_opt: ["no-new-privileges"],
      pre_start: [{ command: ["true"] }],
      pre_stop: [{ command: ["true"] }],
    },
    db: { image: "db", network_mode: "none", pid: "private", oom_score_adj: 1, stop_grace_period: "1s" },
  },
  volumes: { data: { name: "shop_data" }, bound: { driver: "local", driver_opts: { o: "bind", device: "./a" } } },
  networks: { default: { name: "shop_default", driver: "bridge", driver_opts: {}, ipam: { driver: "default" } } },
  configs: { a: { file: `${PROJECT}/compose.yaml` } },
  secrets: { a: { environment: "A" } },
};
const sound = JSON.stringify(resolved);
const image = { reference: "app", id: "1", user: "", volumes: ["/d"] };

const models: Fuzzer<Text> = {
  name: "any model that Compose prints is usable, or gives a named error that shows no value",
  codes,
  runs: 150,
  inputs: fc.oneof(
    { weight: 6, arbitrary: damaged(resolved) },
    { weight: 1, arbitrary: PATHS.map((path) => [sound.replace("compose.yaml", () => expand(path))]) },
  ),
  extremes: {
    "a value before the model": ["hunter2\n", sound],
    "a field 100,000 deep": ['{"x-a":', ...lists(100_000), ",", sound.slice(1)],
    "a key that every object has": [sound.replace('"image"', '"__proto__":1,"valueOf":1,"image"')],
    "a secret that every object has": [sound.replace('{"a":{"environment":"A"}}', '{"__proto__":null}')],
    "a mount of 5,000 letters": [sound.replace('"subpath":"c"', `"subpath":"${"c".repeat(5000)}"`)],
    "a file with a NUL": [sound.replace("compose.yaml", "\\u0000")],
  },
  check: (text, dir) =>
    inFolder(dir, "", async (folder) => {
      const stdout = expand(text).replaceAll(PROJECT, folder);
      try {
        // Adoption reads the model of a project that no refusal has judged.
        const found = parseModel(stdout);
        likelySecrets(found, {}, []);
        for (const service of Object.values(found.services)) new ModelSections().take(service, found);
        const { model } = await render(dir, { ok: true, stdout, stderr: "" });
        describeServices(model, [], { app: image, db: image });
        mountSources(model);
        assert.deepEqual(Object.keys(parseModel(composeText(model)).services), Object.keys(model.services));
      } catch (error) {
        assert.doesNotMatch(String(error), /hunter2/);
        assert.notEqual(expand(text), sound, `The sound model is refused: ${error}`);
        throw error;
      }
    }),
};

export const compose = [files, models];
