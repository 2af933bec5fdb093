// Whether a volume or folder has lost its data, from what was seen there before and what is there now. No I/O.
import { basename } from "node:path";
import { isDatabaseFile, marksDatabase } from "../../../../bundle/file-kinds.ts";
import type { Sighting } from "../../state/data-notes.ts";

/** A place as it is now. */
export interface Look extends Omit<Sighting, "content" | "scratch" | "successor"> {
  readonly content: Sighting["content"] | "gone";
  /** When it was last changed, if it is empty. */
  readonly emptiedMs?: number | undefined;
  /** When a folder was made, and when the oldest thing in it was. */
  readonly ages?: { readonly folderMs: number; readonly oldestMs: number } | undefined;
}

/** What else bears on a place that has changed. */
export interface Circumstances {
  /** Where services mount it. */
  readonly targets: readonly string[];
  /** The containers that mount it and have been started. */
  readonly runs: readonly { readonly startedMs: number; readonly endedMs: number | null }[];
  /** Since when tugd has been stopping or replacing them, if it has. */
  readonly busySinceMs: number | undefined;
  /** The file that proved it to have data is still there, as the bundle has it. */
  readonly witnessRemains: boolean;
  readonly bootId: string;
}

export type Absence = "gone" | "emptied" | "made anew" | "unmounted";

export interface Tracked {
  readonly sighting: Sighting;
  readonly absence?: Absence;
}

/** The identity of a volume or folder that does not exist. */
export const NO_IDENTITY = "none";
const SCRATCH_PATH = /(^|[/._-])(te?mp|caches?|scratch|spool|run|locks?)($|[/._-])/i;
/** The engine makes a missing folder just after the time that it gives as the container's start. */
const MADE_AT_START_MS = 2000;

export function hasData({ content }: Pick<Look, "content">): boolean {
  return content !== "empty" && content !== "gone";
}

/** A database's file or marker. No service deletes one to tidy up, so its absence means lost data. */
export function isDatabase(path: string): boolean {
  return marksDatabase(basename(path)) || isDatabaseFile(path);
}

/** True when `track` will not read its circumstances, which take questions to the engine. */
export function isPlain(last: Sighting | undefined, look: Look): boolean {
  return !last || !isGuarded(last) || (look.content === last.content && look.identity === last.identity);
}

/** What to remember of a place, and why its data is missing if it is. */
export function track(last: Sighting | undefined, look: Look, circumstances: Circumstances): Tracked {
  if (!last || !isGuarded(last)) return { sighting: sightingOf(look, last?.scratch) };
  if (last.boot !== undefined && last.boot !== circumstances.bootId) return { sighting: sightingOf(look) };
  const missing = (absence: Absence): Tracked => ({ sighting: last, absence });
  if (isUnmounted(last, look)) return missing("unmounted");
  if (look.content === "gone") {
    // tugd cannot look inside, so it remembers that the place was gone: whatever appears under that name later is new.
    return { sighting: last.content === "unseen" ? { ...last, identity: NO_IDENTITY } : last, absence: "gone" };
  }
  if (look.identity === last.successor) return missing("made anew");

  const replaced = isReplaced(last, look);
  if (look.content === "empty") {
    if (last.content === "unseen" && !replaced) return { sighting: sightingOf(look) };
    if (replaced) return missing("made anew");
    if (circumstances.witnessRemains) return { sighting: sightingOf(look, last.scratch) };
    return emptiedItself(last, look, circumstances) ? { sighting: sightingOf(look, true) } : missing("emptied");
  }
  if (replaced && look.content === "unseen") return missing("made anew");
  if (replaced && startedOnNothing(look, circumstances))
    return { sighting: { ...last, successor: look.identity }, absence: "made anew" };
  return { sighting: sightingOf(look, last.scratch) };
}

function sightingOf({ emptiedMs, ages, content, ...facts }: Look, scratch?: boolean): Sighting {
  return { ...facts, content: content === "gone" ? "empty" : content, scratch };
}

function isGuarded({ content }: Sighting): boolean {
  return content === "data" || content === "unseen";
}

function isReplaced(last: Sighting, { identity }: Look): boolean {
  if (last.identity === NO_IDENTITY) return true;
  return identity !== last.identity && identity.split(":")[0] === last.identity.split(":")[0];
}

/** Whatever lies in the folder beneath a disk's mount point is not what was on that disk. */
function isUnmounted(last: Sighting, look: Look): boolean {
  if (last.disk === undefined || look.disk === undefined || look.identity === last.identity) return false;
  return last.path === look.path && look.disk.length < last.disk.length;
}

function emptiedItself(
  last: Sighting,
  { emptiedMs = 0 }: Look,
  { targets, runs, busySinceMs }: Circumstances,
): boolean {
  if (isDatabase(last.witness ?? "") && !targets.every((target) => SCRATCH_PATH.test(target))) return false;
  if (runs.some(({ endedMs }) => endedMs === null || emptiedMs <= endedMs)) return true;
  if (busySinceMs !== undefined && emptiedMs >= busySinceMs) return true;
  // It was emptied after its containers had ended, or they are gone and nothing tells when they did.
  return last.scratch === true || targets.every((target) => SCRATCH_PATH.test(target));
}

/** Whether the service started on an empty folder. A restored backup would have files from before that start. */
function startedOnNothing({ ages }: Look, { runs }: Circumstances): boolean {
  if (!ages?.folderMs || runs.length === 0) return false;
  const startedMs = Math.max(...runs.map((run) => run.startedMs));
  const ranThen = runs.some(({ endedMs }) => endedMs === null || ages.oldestMs <= endedMs);
  return ranThen && ages.folderMs <= startedMs + MADE_AT_START_MS && startedMs <= ages.oldestMs;
}
