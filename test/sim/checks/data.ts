import { stackPaths } from "../../../src/node/stack/state/paths.ts";
import { type Box, volumePath } from "../host/dockerd.ts";
import { type Host, STATE_DIR } from "../host/host.ts";
import { SEEDED_FILE, STACKS, versionNamed } from "../stacks.ts";

interface Written {
  readonly stack: string;
  /** Where the container saw the folder, and where that is on the host. */
  readonly target: string;
  readonly folder: string;
  readonly name: string;
  readonly text: string;
}

const texts = new WeakMap<Buffer, string>();

function textOf(bytes: Buffer) {
  if (!texts.has(bytes)) texts.set(bytes, `${bytes}`);
  return texts.get(bytes);
}

/** No data lost on one host. Each container writes to all its writable mounts when it starts. */
export class Data {
  #written: Written[] = [];
  /** By stack: the last version whose data the operator has given up. */
  readonly #purged = new Map<string, number>();
  /** What a fault has taken away, and nobody has given up. */
  #missing: Written[] = [];
  /** By stack: what a move has brought, until a container starts on it. */
  readonly #coming = new Map<string, Written[]>();
  /** By stack: what was here when it moved away. */
  readonly #stale = new Map<string, Written[]>();
  #removals = 0;
  #count = 0;

  constructor(private readonly host: Host) {}

  allowPurge(stack: string, lastNumber: number) {
    this.#purged.set(stack, lastNumber);
    this.#written = this.#written.filter((written) => written.stack !== stack);
    this.allowLoss(stack);
  }

  allowLoss(stack: string) {
    this.#coming.delete(stack);
    this.#stale.delete(stack);
    this.forgetMissing(stack);
  }

  forgetMissing(stack: string) {
    this.#missing = this.#missing.filter((missing) => missing.stack !== stack);
  }

  /** Gives the rows that must go along. */
  noteLeft(stack: string) {
    // The others are in a snapshot, or `check` has missed them.
    const rows = this.#written.filter(
      (written) => written.stack === stack && written.name !== SEEDED_FILE && this.#isThere(written),
    );
    this.#stale.set(stack, rows);
    this.forgetMissing(stack);
    return rows;
  }

  noteComing(stack: string, rows: Written[]) {
    this.#coming.set(stack, rows);
    this.#stale.delete(stack);
  }

  noteTaken(stack: string) {
    this.#coming.delete(stack);
    if (this.#stale.has(stack)) this.#written = this.#written.filter((written) => written.stack !== stack);
    this.#missing.push(...this.#written.filter((written) => written.stack === stack));
    this.#written = this.#written.filter((written) => written.stack !== stack);
  }

  notePutBack(stack: string) {
    this.#written.push(...this.#missing.filter((missing) => missing.stack === stack));
    this.allowLoss(stack);
  }

  noteStarted({ project: stack, mounts, environment }: Box) {
    const { files, world, name: node } = this.host;
    if (this.host.journal(stack)?.restoring)
      world.violate("no start on a mix", `${environment.VERSION} starts on ${node} while its data is being put back.`);
    const missing = this.#missing.find(
      (old) => old.stack === stack && mounts.some(({ target }) => target === old.target),
    );
    if (missing)
      world.violate(
        "no start on missing data",
        `${environment.VERSION} starts on ${node}, and ${missing.folder} has gone.`,
      );
    if (mounts.length > 0) this.#checkMoved(stack);
    for (const { type, source, target } of mounts.filter(({ writable }) => writable)) {
      const folder = type === "bind" ? source : volumePath(source);
      const unseen = this.#written.find((old) => old.stack === stack && old.target === target && old.folder !== folder);
      if (unseen) world.violate("data", `${environment.VERSION} starts on ${node} without what ${target} held.`);
      if (files.full) continue;
      const doomed = versionNamed(environment.VERSION).number <= (this.#purged.get(stack) ?? 0);
      // In a folder that the bundle seeds, it also changes the bundle's file.
      for (const name of [`row-${node}-${++this.#count}`, ...(type === "bind" ? [SEEDED_FILE] : [])]) {
        const text = `written ${this.#count} on ${node}`;
        const earlier = files.text(`${folder}/${name}`);
        this.#written = this.#written.filter((old) => old.name !== name || old.text !== earlier);
        files.store(`${folder}/${name}`, text);
        if (!doomed) this.#written.push({ stack, target, folder, name, text });
      }
    }
  }

  #isThere({ folder, name, text }: Written) {
    const bytes = this.host.files.find(folder)?.children?.get(name)?.data;
    return bytes !== undefined && textOf(bytes) === text;
  }

  #checkMoved(stack: string) {
    const { world, name: node } = this.host;
    const isThere = (row: Written) => this.#isThere(row);
    const [coming = [], stale = []] = [this.#coming.get(stack), this.#stale.get(stack)];
    const lost = coming.find((row) => !isThere(row));
    if (lost) world.violate("moved data", `${stack} starts on ${node} without ${lost.name}.`);
    if (stale.some(isThere)) world.violate("no start on a stale copy", `${stack} starts on the one on ${node}.`);
    this.#written.push(...coming);
    this.#coming.delete(stack);
    this.#stale.delete(stack);
  }

  check() {
    const { files, world, name: node } = this.host;
    // A snapshot takes the place of what is missing.
    for (const stack of STACKS) {
      if (!this.#missing.some((missing) => missing.stack === stack)) continue;
      const { intent, restoring } = this.host.journal(stack) ?? {};
      if (restoring || intent?.data || intent?.restore?.data) this.allowLoss(stack);
    }
    if (files.removals === this.#removals) return;
    this.#removals = files.removals;
    const kept = new Map<string, Set<string>>();
    for (const written of this.#written) {
      const { stack, folder, name, text } = written;
      if (this.#isThere(written)) continue;
      if (!kept.has(stack)) kept.set(stack, this.#keptOf(stack));
      if (!kept.get(stack).has(text)) world.violate("data", `${folder}/${name} is lost on ${node}.`);
    }
  }

  /** The texts of the files that a bundle or a restore has replaced. */
  #keptOf(stack: string) {
    const { kept, snapshots } = stackPaths(STATE_DIR, stack);
    const replaced = (this.host.journal(stack)?.snapshots ?? []).filter(({ kind }) => kind === "replaced");
    const folders = [kept, ...replaced.map(({ id }) => `${snapshots}/${id}`)];
    return new Set(folders.flatMap((folder) => [...this.host.files.walk(folder)].map(([, { data }]) => textOf(data))));
  }
}
