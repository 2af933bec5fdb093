import { Failure } from "../core/failure.ts";
import { IGNORE_FILE } from "./ignore-rules.ts";

/** Something that Compose would use here, and that a node would not get as it is meant. */
export interface Unpacked {
  /** On this machine. */
  readonly place: string;
  /** The line of .tugdignore that names it. */
  readonly line: string;
  readonly why: "ignored" | "absent" | "beside a template" | "under data" | "empty submodule" | "LFS pointer";
  /** What uses it, in words. */
  readonly by: string;
  /** Otherwise it lies in a writable mount, and may be what a container wrote. */
  readonly isNeeded: boolean;
  readonly isWritable: boolean;
}

const HOW_TO_SHIP: Record<Unpacked["why"], (line: string) => string> = {
  ignored: (line) => `Git ignores it; \`!${line}\` ships it`,
  absent: (line) => `it is not here, as in a fresh clone; put it in place, or delete \`!${line}\``,
  "beside a template": (line) => `a node would take other values, from .env.template; \`!${line}\` ships it instead`,
  "under data": () => "it lies under `data`; a narrower path there ships it",
  "empty submodule": () => "an empty submodule; `git submodule update --init --recursive` fetches it",
  "LFS pointer": () => "a Git LFS pointer; `git lfs pull` fetches it",
};

/** Whether either line in .tugdignore settles it, with nothing to fetch. */
export function isSettledByLine({ why }: Unpacked): boolean {
  return why === "ignored" || why === "beside a template";
}

export function notPacked(files: readonly Unpacked[]): Failure {
  const lines = files.map(({ line, why, by, isWritable }) => {
    const asData = isWritable && why === "ignored" ? ", as does listing it under `data` in tugd.yaml" : "";
    const toLeave = why === "absent" ? "" : `, \`${line}\` leaves it out${asData}`;
    return `  ${line.replace(/^\//, "")} (${by}): ${HOW_TO_SHIP[why](line)}${toLeave}\n`;
  });
  const asks = files.some(isSettledByLine) ? ", or run `tugd init`, which asks" : "";
  return new Failure("FILE_NOT_PACKED", `The project uses these, and a node would not get them:\n${lines.join("")}`, {
    remedy: `The lines go in the stack's ${IGNORE_FILE}. Settle each${asks}.`,
  });
}
