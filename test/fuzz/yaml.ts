import type { Text } from "./texts.ts";

export const YAML_PIECES = [..."\n:[]{},\"'#|>?-1 ", ": ", "\n  ", "&a ", "*a", "<<", "!!binary ", "__proto__", "---"];

const aliases = Array.from({ length: 30 }, (_, n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}]\n`);

export const YAML_EXTREMES: Record<string, Text> = {
  "block lists 5,000 deep": ["a:\n", ["- ", 5000], "x\nb: c"],
  "aliases that double 30 times": ["a0: &a0 x\n", ...aliases],
  "keys within keys, 300 deep": [
    ["{", 300],
    ["}", 300],
  ],
  "an alias within itself": ["&a {kind: Service, metadata: {name: a}, nodes: *a}"],
};
