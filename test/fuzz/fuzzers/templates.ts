import assert from "node:assert/strict";
import { parseEnvFile } from "../../../src/bundle/env-template.ts";
import { parseSettings, settingsSchema } from "../../../src/bundle/settings.ts";
import { renderEnv } from "../../../src/node/stack/prepare/render/env-text.ts";
import { type Fuzzer, unlessRefused } from "../fuzzer.ts";
import { expand, lists, piecesOf, type Text } from "../texts.ts";
import { YAML_EXTREMES, YAML_PIECES } from "../yaml.ts";

const render = (text) => renderEnv(parseEnvFile(text, ".env"), new Map());

const env: Fuzzer<Text> = {
  name: "any template gives a named error, or a .env that renders to itself",
  codes: [],
  runs: 2000,
  inputs: piecesOf([..."AB=:\"'\\#$ \t\n\r{}\0é", "A=", "\nB=", "export ", "COMPOSE_FILE", "\ufeff", "\u00a0"], 16),
  extremes: {
    "1 MB of assignments": [["A=12345678901234567\n", 50_000]],
    "1 MB of spaces in a line": ["A", [" ", 1_000_000], "=1"],
    "1 MB of empty lines": [["\n", 1_000_000]],
    "1 MB in an open quote": ['A="', ["\\\n", 500_000]],
    "references 100,000 deep": ["A=", ["${A:-", 100_000], ["}", 100_000]],
  },
  async check(text) {
    const rendered = await unlessRefused(["COMPOSE_INVALID"], () => render(expand(text)));
    if (rendered !== undefined) assert.equal(render(rendered), rendered);
  },
};

const settings: Fuzzer<Text> = {
  name: "any tugd.yaml gives settings or a named error",
  codes: ["MANIFEST_INVALID"],
  runs: 400,
  inputs: piecesOf([...Object.keys(settingsSchema.shape), ...YAML_PIECES], 25),
  extremes: {
    ...YAML_EXTREMES,
    "lists 2,000 deep": ["a: ", ...lists(2000)],
    "3,000 keys": [["k#{n}: x\n", 3000]],
    "a key of 200 kB": ["? ", ["k", 200_000], "\n: x"],
  },
  check: (text) => parseSettings(expand(text), "tugd.yaml"),
};

export const templates = [env, settings];
