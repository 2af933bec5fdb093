import { Failure } from "../core/failure.ts";
import { IGNORE_FILE } from "./ignore-rules.ts";

/** Something that Compose would use here, and that a node would not get as it is meant. */
export interface Unpacked {
  /** On this machine. */
  readonly place: string;
  /** The line of .tugdignore that names it. */
  readonly line: string;
  readonly why: "ignored" | "under data" | "empty submodule" | "LFS pointer";
  /** What uses it, in words. */
  readonly by: string;
  /** Otherwise it lies in a writable mount, and may be what a container wrote. */
  readonly isNeeded: boolean;
  readonly isWritable: boolean;
}

const HOW_TO_SHIP: Record<Unpacked["why"], (line: string) => string> = {
  ignored: (line) => `Git ignores it; \`!${line}\` ships it`,
  "under data": () => "it lies under `data`; a narrower path there ships it",
  "empty submodule": () => "an empty submodule; `git submodule update --init --recursive` fetches it",
  "LFS pointer": () => "a Git LFS pointer; `git lfs pull` fetches it",
};

export function notPacked(files: readonly Unpacked[]): Failure {
  const lines = files.map(({ line, why, by, isWritable }) => {
    const asData = isWritable && why === "ignored" ? ", as does listing it under `data` in tugd.yaml" : "";
    return `  ${line.replace(/^\//, "")} (${by}): ${HOW_TO_SHIP[why](line)}, \`${line}\` leaves it out${asData}\n`;
  });
  const asks = files.some(({ why }) => why === "ignored") ? ", or run `tugd init`, which asks" : "";
  return new Failure(
    "FILE_NOT_PACKED",
    `Compose would use these here, and a node would not get them:\n${lines.join("")}`,
    {
      remedy: `The lines go in the stack's ${IGNORE_FILE}. Settle each${asks}.`,
    },
  );
}
