// Keeps a node's state readable for the version that it may go back to. The old version runs this, and so need not
// trust the new one to have kept to `guardedDisk`.
import { dirname, join } from "node:path";
import { isFailure } from "../../core/failure.ts";
import type { Disk } from "../../platform/disk.ts";
import { peekStored, type StoredFormat, setAside } from "../../platform/stored-file.ts";
import { ENROLMENT } from "../agent/enrol.ts";
import { AGENT_STATE } from "../agent/memory.ts";
import { CREDENTIALS } from "../credentials/files.ts";
import { COPY } from "../stack/data/copies/copy-file.ts";
import { SEEDED } from "../stack/data/seeded.ts";
import { OWNERS } from "../stack/prepare/owners/data-owners.ts";
import { MODEL } from "../stack/prepare/stage/model-file.ts";
import { HOST_ID } from "../stack/state/host-id.ts";
import { INSTALLATION } from "../stack/state/installations.ts";
import { JOURNAL } from "../stack/state/journal.ts";
import { COPY_NAMES } from "../stack/state/journal-copies.ts";
import { PAUSE } from "../stack/state/pause.ts";
import { RELEASE, SECRETS, SEEDS } from "../stack/state/release-record.ts";
import { MIRROR } from "../stack/state/reservations.ts";
import { RESTART_PERMIT } from "../stack/state/restart-permit.ts";
import { matches } from "./on-trial.ts";
import type { Place } from "./record.ts";

/** The files that outlast a process, by their paths in the state folder. `*` stands for any part of one name. */
export const STATE_FILES: Readonly<Record<string, StoredFormat<unknown>>> = {
  "state.json": AGENT_STATE,
  "enrolment.json": ENROLMENT,
  "credentials.json": CREDENTIALS,
  "host-id.json": HOST_ID,
  "reservations.json": MIRROR,
  ...Object.fromEntries(["state.json", ...COPY_NAMES].map((name) => [`stacks/*/${name}`, JOURNAL])),
  "stacks/*/latch.json": RESTART_PERMIT,
  "stacks/*/paused.json": PAUSE,
  "stacks/*/owners.json": OWNERS,
  "stacks/*/seeded.json": SEEDED,
  "stacks/*/waiting-secrets.json": SECRETS,
  "stacks/*/receipts/installation.*.json": INSTALLATION,
  "stacks/*/snapshots/*/copy.json": COPY,
  "stacks/*/releases/*/release.json": RELEASE,
  "stacks/*/releases/*/seeds.json": SEEDS,
  "stacks/*/releases/*/secrets.json": SECRETS,
  "stacks/*/releases/*/model.json": MODEL,
  "stacks/*/releases/*/found.json": MODEL,
};

export function readableFormats(): Record<string, number> {
  return Object.fromEntries(Object.entries(STATE_FILES).map(([pattern, { version }]) => [pattern, version]));
}

const keptFolder = ({ stateDir }: Place): string => join(stateDir, "before-upgrade");

async function* stateFiles({ disk, stateDir }: Place): AsyncGenerator<[string, StoredFormat<unknown>]> {
  for (const [pattern, format] of Object.entries(STATE_FILES))
    for await (const path of expand(disk, stateDir, "", pattern.split("/"))) yield [path, format];
}

async function* expand(disk: Disk, root: string, path: string, [part, ...rest]: string[]): AsyncGenerator<string> {
  if (part === undefined) return yield path;
  for (const name of await disk.list(join(root, path)))
    if (matches(part, name)) yield* expand(disk, root, join(path, name), rest);
}

/** A state file is only ever replaced, so a second name keeps it as it is, and takes no room. */
export async function keepState(place: Place): Promise<void> {
  const { disk, stateDir } = place;
  await dropKeptState(place);
  await disk.makeFolder(keptFolder(place));
  for await (const [path] of stateFiles(place)) {
    const kept = join(keptFolder(place), path);
    await disk.makeFolder(dirname(kept));
    await disk.hardLink(join(stateDir, path), kept);
  }
  await disk.sync(keptFolder(place));
}

export function dropKeptState(place: Place): Promise<void> {
  return place.disk.remove(keptFolder(place));
}

/** Of the files that were written since `keepState`, those that this version cannot read. */
export async function unreadableFiles(place: Place): Promise<string[]> {
  const { disk, stateDir } = place;
  const found: string[] = [];
  for await (const [path, format] of stateFiles(place)) {
    const [now, kept] = [await disk.stat(join(stateDir, path)), await disk.stat(join(keptFolder(place), path))];
    if (now?.inode === kept?.inode) continue;
    await peekStored(disk, join(stateDir, path), format).catch((error: unknown) => {
      if (!isFailure(error, "STATE_TOO_NEW", "STATE_DAMAGED")) throw error;
      found.push(path);
    });
  }
  return found;
}

/** Puts those back as they were. What it can read stays, for that tells what has happened since. */
export async function restoreState(place: Place): Promise<void> {
  const { disk, stateDir } = place;
  for (const path of await unreadableFiles(place)) {
    const kept = join(keptFolder(place), path);
    if (await disk.stat(kept)) await disk.rename(kept, join(stateDir, path));
    else await setAside(disk, join(stateDir, path));
  }
}
