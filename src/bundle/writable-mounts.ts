import { basename, join, relative } from "node:path";
import { errnoOf } from "../core/failure.ts";
import { isDatabaseFile, isLitter, isPlaceholder, isSettings, marksDatabase } from "./file-kinds.ts";
import type { IgnoreRules } from "./ignore-rules.ts";
import { isWithin } from "./paths.ts";
import { dataKey } from "./stack-paths.ts";
import type { SourceTree } from "./uses/source-tree.ts";
import type { Use } from "./uses/uses.ts";

/** A place in the stack's source tree that a container may write to. */
export interface WritableMount {
  /** As `data` and the node know it. */
  readonly path: string;
  /** Where it is on this machine. Nothing need be there. */
  readonly place: string;
  readonly service: string;
  readonly target: string;
  /** It holds, or will hold, what containers write and nothing that the author did. */
  readonly looksLikeData: boolean;
}

const DATA_NAME =
  /(data(base)?|(^|[._-])(db|pg|postgres(ql)?|mysql|mariadb|mongo(db)?|redis|uploads?|logs?|library|storage|media|cache|backups?))$/i;
const DATA_TARGET = /^\/(var\/(lib|log)|bitnami)\/|\/data(\/db)?$/;

export async function writableMountsOf(
  tree: SourceTree,
  rules: IgnoreRules,
  uses: readonly Use[],
): Promise<WritableMount[]> {
  const authored = [tree.home, ...uses.filter(({ target }) => !target).map(({ path }) => path)];
  const verdicts = new Map<string, boolean>();
  const mounts: WritableMount[] = [];
  for (const { role, service = "", target = "", path: place } of uses) {
    if (role !== "writable") continue;
    const isNamed = DATA_NAME.test(basename(place)) || DATA_TARGET.test(target);
    const looksLikeData =
      verdicts.get(place) ??
      (!authored.some((path) => isWithin(path, place)) && (await holdsOnlyData(tree, rules, place, isNamed)));
    verdicts.set(place, looksLikeData);
    mounts.push({ service, target, path: dataKey(relative(tree.home, place)) ?? "", place, looksLikeData });
  }
  return mounts;
}

/** `isNamed`: what it is called, or where it is mounted, speaks for data. */
export async function holdsOnlyData(
  { disk }: SourceTree,
  rules: IgnoreRules,
  place: string,
  isNamed = DATA_NAME.test(basename(place)),
): Promise<boolean> {
  try {
    const kind = (await disk.stat(place))?.kind;
    // It leads out of the work tree, as to another disk.
    if (kind === "link") return !isSettings(place);
    if (kind !== "folder") return kind ? isDatabaseFile(place) && !(await rules.isTracked(place)) : isNamed;
    const names = (await disk.list(place)).filter((name) => !isPlaceholder(name) && !isLitter(name));
    if (names.some(marksDatabase)) return true;
    for (const path of names.map((name) => join(place, name))) {
      const isFolder = (await disk.stat(path))?.kind === "folder";
      if (isSettings(path) || (await rules.isTracked(path))) return false;
      if (isDatabaseFile(path) || (isFolder && (await disk.list(path)).some(marksDatabase))) continue;
      if ((await rules.verdict(path, isFolder)) !== "ignored") return false;
    }
    return isNamed || names.some(isDatabaseFile);
  } catch (error) {
    // A container has taken it for its own user.
    if (errnoOf(error) === "EACCES") return true;
    throw error;
  }
}
