// An env file on the host exists only on a node. Elsewhere the rest of the stack is checked without it.
import { type Document, isAlias, isMap, isScalar, isSeq, visit } from "yaml";
import { parseAllYaml } from "../../system/yaml-documents.ts";

const EMPTY_FILE = '"/dev/null"';

/** A Compose file in which the env files that are written as one of `paths` are empty. */
export function withoutEnvFiles(text: string, paths: ReadonlySet<string>): string {
  const ranges = new Map<number, number>();
  for (const document of parseAllYaml(text, { schema: "failsafe", logLevel: "silent" })) {
    visit(document, {
      Pair(_, { key, value }) {
        if (!isScalar(key) || (key.value !== "env_file" && key.value !== "label_file")) return;
        for (const node of pathNodes(document, value)) {
          if (isScalar(node) && node.range && paths.has(String(node.value))) ranges.set(node.range[0], node.range[1]);
        }
      },
    });
  }
  return [...ranges]
    .sort(([a], [b]) => b - a)
    .reduce((changed, [start, end]) => changed.slice(0, start) + EMPTY_FILE + changed.slice(end), text);
}

function pathNodes(document: Document, value: unknown): unknown[] {
  const resolved = (node: unknown): unknown => (isAlias(node) ? node.resolve(document) : node);
  const list = resolved(value);
  return (isSeq(list) ? list.items : [list])
    .map(resolved)
    .map((item) => (isMap(item) ? resolved(item.get("path", true)) : item));
}
