// An env file on the host exists only on a node, and tugd's Compose has no HOME by which to find one under `~`.
import { type Document, isAlias, isMap, isScalar, isSeq, visit } from "yaml";
import { parseAllYaml } from "../../../../platform/yaml-documents.ts";

/** A Compose file in which each env file that is written as a key of `paths` has that key's path instead. */
export function withEnvFilesAt(text: string, paths: ReadonlyMap<string, string>): string {
  const ranges = new Map<number, { end: number; path: string }>();
  for (const document of parseAllYaml(text, { schema: "failsafe", logLevel: "silent" })) {
    visit(document, {
      Pair(_, { key, value }) {
        if (!isScalar(key) || (key.value !== "env_file" && key.value !== "label_file")) return;
        for (const node of pathNodes(document, value)) {
          if (!isScalar(node) || !node.range) continue;
          const path = paths.get(String(node.value));
          if (path !== undefined) ranges.set(node.range[0], { end: node.range[1], path });
        }
      },
    });
  }
  return [...ranges]
    .sort(([a], [b]) => b - a)
    .reduce(
      (changed, [start, { end, path }]) => changed.slice(0, start) + JSON.stringify(path) + changed.slice(end),
      text,
    );
}

function pathNodes(document: Document, value: unknown): unknown[] {
  const resolved = (node: unknown): unknown => (isAlias(node) ? node.resolve(document) : node);
  const list = resolved(value);
  return (isSeq(list) ? list.items : [list])
    .map(resolved)
    .map((item) => (isMap(item) ? resolved(item.get("path", true)) : item));
}
