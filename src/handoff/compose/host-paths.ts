import { isAbsolute, relative } from "node:path";
import { isWithin } from "../../bundle/paths.ts";
import { WORKING_DIR_LABEL } from "../../node/stack/prepare/refusals/ownership.ts";
import type { ComposeModel } from "../../node/stack/prepare/render/compose-model.ts";
import type { Found } from "./find.ts";

/** A path of the host that a container mounts. */
export interface HostPath {
  readonly service: string;
  readonly source: string;
  readonly writable: boolean;
  /** Its path from the project's folder, when it lies within. */
  readonly inProject: string | undefined;
}

/** `ownFolder` is tugd's folder for the stack: what a stack that was handed back mounts from there stays tugd's. */
export function hostPathsOf(containers: readonly Found[], model: ComposeModel, ownFolder: string): HostPath[] {
  const boundFolder = (volume: string): string | undefined => {
    const options = Object.values(model.volumes ?? {}).find(({ name }) => name === volume)?.driver_opts;
    return /\br?bind\b/.test(options?.o ?? "") ? options?.device : undefined;
  };
  return containers.flatMap(({ service, mounts, labels }) =>
    mounts.flatMap(({ type, source: mounted, writable }) => {
      const source = type === "bind" ? mounted : boundFolder(mounted);
      const folder = labels[WORKING_DIR_LABEL];
      if (!source || !isAbsolute(source)) return [];
      const within = folder && folder !== "/" && folder !== ownFolder && isWithin(source, folder);
      if (!within && isWithin(source, ownFolder)) return [];
      return [{ service, source, writable, inProject: within ? relative(folder, source) : undefined }];
    }),
  );
}

/** By path in the project: where it is on the host, for the paths that containers write or those that they only read. */
export function projectPaths(paths: readonly HostPath[], writable: boolean): Record<string, string> {
  // A project that only reads its whole folder must not draw every later data folder into it.
  const chosen = paths.filter((path) => path.writable === writable && (writable || path.inProject !== ""));
  return Object.fromEntries(
    chosen.flatMap(({ inProject, source }) => (inProject === undefined ? [] : [[inProject, source]])),
  );
}
