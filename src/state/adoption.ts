import { join } from "node:path";
import type { Disk } from "../system/disk.ts";
import { peekStored, writeStored } from "../system/stored-file.ts";
import { JOURNAL, type Journal } from "./journal.ts";
import type { StackPaths } from "./paths.ts";

// Neither the releases nor the engine can tell where an adopted stack keeps its data, or which unlabelled containers
// are its own. So that part of the journal has a copy, from which a lost journal is rebuilt.

function adoptionOf({ adopted_data, adopted_inputs, adopted_since, foreign }: Journal): Partial<Journal> {
  return { adopted_data, adopted_inputs, adopted_since, foreign };
}

function copyPath({ root }: StackPaths): string {
  return join(root, "adopted.json");
}

export async function copyAdoption(disk: Disk, paths: StackPaths, before: Journal, after: Journal): Promise<void> {
  if (JSON.stringify(adoptionOf(before)) === JSON.stringify(adoptionOf(after))) return;
  await writeStored<Partial<Journal>>(disk, copyPath(paths), JOURNAL, adoptionOf(after));
}

/** An empty journal but for that part, if the stack was ever adopted. */
export function readAdoption(disk: Disk, paths: StackPaths): Promise<Journal | undefined> {
  return peekStored(disk, copyPath(paths), JOURNAL);
}
