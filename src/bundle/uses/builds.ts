import { join, relative } from "node:path";
import dockerignore from "@balena/dockerignore";
import { attempt } from "../../core/attempt.ts";
import { decodeText } from "../../core/decode.ts";
import { textsOf } from "../compose-files.ts";
import { readFirst } from "../folder.ts";
import { LIMITS } from "../limits.ts";
import { isWithin } from "../paths.ts";
import { copiedPaths } from "./dockerfile.ts";
import { type Definition, filled, lastText, pairsOf, type Written } from "./services.ts";
import type { Place, SourceTree } from "./source-tree.ts";
import type { Use } from "./uses.ts";

/** What a service's build reads: its Dockerfile, its contexts after .dockerignore, and what is copied by name. */
export async function buildUses(tree: SourceTree, name: string, service: Definition): Promise<Use[]> {
  const layers = (service.get("build") ?? []).map((layer) =>
    typeof layer.value === "string" ? { ...layer, value: { context: layer.value } } : layer,
  );
  const build: Definition = new Map([["build", layers]]);
  const field = (key: string): string | undefined => filled(lastText(build, "build", key));
  const locate = async (written: Written | undefined): Promise<Place | undefined> => {
    const text = filled(written);
    return written && text && !/^[\w.@-]+:/.test(text) ? tree.locate(written.base, text) : undefined;
  };
  const context = await locate(lastText(build, "build", "context") ?? (layers[0] && { ...layers[0], value: "." }));
  if (!context) return [];

  const uses: Use[] = [];
  const read = async (folder: string, file: string): Promise<string | undefined> => {
    const place = await tree.locate(folder, file);
    const found =
      place && (await readFirst(tree.disk, tree.home, [relative(tree.home, place.path)], LIMITS.settingsBytes));
    if (found) uses.push({ ...place, role: "opened", by: `read by the build of ${name}` });
    return found && decodeText(found.content);
  };
  const inline = field("dockerfile_inline");
  const file = field("dockerfile") ?? "Dockerfile";
  const dockerfile = inline ?? (await read(context.path, file)) ?? (await read(context.path, file.toLowerCase()));
  const ownRules = inline === undefined ? await read(context.path, `${file}.dockerignore`) : undefined;
  const args = pairsOf(build, "build", "args").flatMap(([arg, written]): [string, string | null][] => {
    const value = textsOf(written.value).length > 0 ? filled(written) : written.scope.fill(`\${${arg}}`);
    return value === "" ? [] : [[arg, value ?? null]];
  });
  const copied = copiedPaths(dockerfile ?? "", new Map(args), field("target"));

  const contexts = new Map<string | undefined, Place | undefined>([[undefined, context]]);
  for (const [key, written] of pairsOf(build, "build", "additional_contexts")) contexts.set(key, await locate(written));
  for (const [key, place] of contexts) {
    if (!place) continue;
    const rules = (key === undefined ? ownRules : undefined) ?? (await read(place.path, ".dockerignore"));
    const excludes = excluder(place.path, rules ?? "");
    uses.push({ ...place, role: "context", by: `the build context of ${name}`, excludes });
    for (const { source } of copied.filter(({ from }) => from === key)) {
      for (const named of await tree.expand(place.path, join("/", source).slice(1))) {
        if (named.path === place.path || !isWithin(named.path, place.path)) continue;
        uses.push({ ...named, role: "copied", by: `copied by the build of ${name}`, excludes });
      }
    }
  }
  return uses;
}

function excluder(context: string, text: string): NonNullable<Use["excludes"]> {
  const rules = dockerignore({ ignorecase: false }).add(text);
  const hasExceptions = /^\s*!/m.test(text);
  // The builder reports a pattern that is malformed.
  const isExcluded = (path: string): boolean => attempt(() => rules.ignores(relative(context, path))) ?? false;
  return (path, beneath) => path !== context && !(beneath && hasExceptions) && isExcluded(path);
}
