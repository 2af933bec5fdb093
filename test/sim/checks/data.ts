import { stackPaths } from "../../../src/node/stack/state/paths.ts";
import { type Box, volumePath } from "../host/dockerd.ts";
import { type Host, STATE_DIR } from "../host/host.ts";
import { SEEDED_FILE, versionNamed } from "../stacks.ts";

interface Written {
  readonly stack: string;
  /** Where the container saw the folder, and where that is on the host. */
  readonly target: string;
  readonly folder: string;
  readonly name: string;
  readonly text: string;
}

/** No data lost on one host. Each container writes to all its writable mounts when it starts. */
export class Data {
  #written: Written[] = [];
  /** By stack: the last version whose data the operator has given up. */
  readonly #purged = new Map<string, number>();
  /** What a fault has taken away, and nobody has given up. */
  #missing: Written[] = [];
  #removals = 0;
  #count = 0;

  constructor(private readonly host: Host) {}

  allowPurge(stack: string, lastNumber: number) {
    this.#purged.set(stack, lastNumber);
    this.#written = this.#written.filter((written) => written.stack !== stack);
    this.allowLoss(stack);
  }

  allowLoss(stack: string) {
    this.#missing = this.#missing.filter((missing) => missing.stack !== stack);
  }

  noteTaken(stack: string) {
    this.#missing.push(...this.#written.filter((written) => written.stack === stack));
    this.#written = this.#written.filter((written) => written.stack !== stack);
  }

  notePutBack(stack: string) {
    this.#written.push(...this.#missing.filter((missing) => missing.stack === stack));
    this.allowLoss(stack);
  }

  noteStarted({ project: stack, mounts, environment }: Box) {
    const { files, world, name: node } = this.host;
    const missing = this.#missing.find(
      (old) => old.stack === stack && mounts.some(({ target }) => target === old.target),
    );
    if (missing)
      world.violate(
        "no start on missing data",
        `${environment.VERSION} starts on ${node}, and ${missing.folder} has gone.`,
      );
    for (const { type, source, target } of mounts.filter(({ writable }) => writable)) {
      const folder = type === "bind" ? source : volumePath(source);
      const unseen = this.#written.find((old) => old.stack === stack && old.target === target && old.folder !== folder);
      if (unseen) world.violate("data", `${environment.VERSION} starts on ${node} without what ${target} held.`);
      if (files.full) continue;
      const doomed = versionNamed(environment.VERSION).number <= (this.#purged.get(stack) ?? 0);
      // In a folder that the bundle seeds, it also changes the bundle's file.
      for (const name of [`row-${++this.#count}`, ...(type === "bind" ? [SEEDED_FILE] : [])]) {
        const text = `written ${this.#count}`;
        const earlier = files.text(`${folder}/${name}`);
        this.#written = this.#written.filter((old) => old.name !== name || old.text !== earlier);
        files.store(`${folder}/${name}`, text);
        if (!doomed) this.#written.push({ stack, target, folder, name, text });
      }
    }
  }

  check() {
    const { files, world, name: node } = this.host;
    if (files.removals === this.#removals) return;
    this.#removals = files.removals;
    for (const { stack, folder, name, text } of this.#written) {
      if (files.text(`${folder}/${name}`) === text) continue;
      const kept = [...files.walk(stackPaths(STATE_DIR, stack).kept)].some(([, { data }]) => `${data}` === text);
      if (!kept) world.violate("data", `${folder}/${name} is lost on ${node}.`);
    }
  }
}
