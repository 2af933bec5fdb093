import { isWithin } from "../../state/paths.ts";
import type { Seeds } from "../../state/release-record.ts";
import type { Stack } from "../stack.ts";
import { dataPath, type Seeded, versionAt, versionOf } from "./seeded.ts";

/** The folder or file of an adopted project that holds this path of the bundle. */
export function adoptedRoot({ journal }: Pick<Stack, "journal">, path: string): string | undefined {
  return Object.keys({ ...journal.adopted_inputs, ...journal.adopted_data }).find((root) => isWithin(path, root));
}

/**
 * Leaves out the files that belong in an adopted folder which is in live use. A bundle packed from the project's own
 * folder carries a copy of that data, and putting back even part of a stale copy would corrupt a database.
 */
export async function sparingLiveData(stack: Stack, files: Seeds["files"], seeded: Seeded): Promise<Seeds["files"]> {
  const { node, journal, log } = stack;
  const live = new Set<string | undefined>();
  for (const file of files.filter(({ kind }) => kind !== "folder")) {
    const root = adoptedRoot(stack, file.path);
    if (root === undefined || live.has(root)) continue;
    const place = dataPath(stack, file.path);
    if (((await node.disk.stat(place))?.modifiedMs ?? 0) <= journal.adopted_since) continue;
    if ([versionOf(file), seeded.get(file.path)].includes(await versionAt(node.disk, place))) continue;
    live.add(root);
    log.warn(
      `${place} was written on this node, so the bundle's files under ./${root} are left out. If that is data, list it under \`data\` in tugd.yaml; if not, move that file away and deploy again.`,
    );
  }
  return files.filter(({ path }) => !live.has(adoptedRoot(stack, path)));
}
