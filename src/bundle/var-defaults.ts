import { envValues } from "./interpolation.ts";
import { isLikelySecret } from "./likely-secrets.ts";
import type { StackProject } from "./stack-folder.ts";

const MAX_SHOWN = 200;

/** For each name under `vars`, in words: what a node uses when nobody has set it. */
export function varDefaults({ manifest, template, documents }: StackProject): Map<string, string> {
  const secrets = manifest.entries.map((entry) => entry.var);
  const assignments = template?.assignments ?? [];
  const given = new Map([...Object.entries(manifest.values), ...secrets.map((name) => [name, null] as const)]);
  const values = envValues(assignments, given);
  const instead = (name: string): string => {
    const shown = (value: string): string =>
      isLikelySecret(name, value) || value.length > MAX_SHOWN ? "the value" : JSON.stringify(value);
    const value = values.get(name);
    if (given.has(name)) return `it is ${shown(value ?? "")} from --var`;
    // With references it is shown as written, since another var or a secret may fill them.
    const written = assignments.findLast((line) => line.name === name && line.value !== undefined)?.value;
    if (written !== undefined) {
      const isPlain = typeof value === "string" && !/^[^'].*\$|^\$/s.test(written);
      return `it is ${shown(isPlain ? value : written)} from ${template?.file}`;
    }
    const text = [...textsIn(documents), ...assignments.map((line) => line.value)].join("\n").replaceAll("$$", "");
    if (new RegExp(`\\$${name}\\b|\\$\\{${name}(\\}|:?\\?)`).test(text)) return "nodes will refuse the stack";
    const defaults = [...text.matchAll(new RegExp(`\\$\\{${name}:?-((?:[^{}]|\\{[^{}]*\\})*)\\}`, "g"))];
    const distinct = [...new Set(defaults.map(([, fallback = ""]) => shown(fallback)))];
    return distinct.length > 0
      ? `it is ${distinct.join(" or ")} from the default in the Compose file`
      : "it stays unset";
  };
  return new Map(manifest.vars.filter((name) => !secrets.includes(name)).map((name) => [name, instead(name)]));
}

/** Every text of these documents. A part that anchors repeat is given once. */
export function* textsIn(value: unknown, seen = new Set<unknown>()): Generator<string> {
  if (typeof value === "string") yield value;
  if (typeof value !== "object" || value === null || seen.has(value)) return;
  seen.add(value);
  for (const item of Object.values(value)) yield* textsIn(item, seen);
}
