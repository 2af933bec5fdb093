import { toFailure } from "../../../core/failure.ts";
import { stackContainers } from "../health/unlabelled.ts";
import type { Node } from "../node.ts";
import { learnSecrets, viewStack } from "../stack.ts";
import type { DataMount } from "../state/journal.ts";
import { knownMounts } from "./mounts.ts";

export interface MountPlace extends DataMount {
  /** `null` for a volume that is gone, or whose files are out of sight, as on a share. */
  readonly host_path: string | null;
}

/** Where on the host a stack's containers write, also while they are down. `null` when that cannot be told. */
export async function mountPlaces(node: Node, name: string): Promise<MountPlace[] | null> {
  try {
    const stack = await viewStack(node, name);
    await learnSecrets(stack);
    const mounts = knownMounts(await stackContainers(stack), stack.journal.mounts);
    // Replicas have the same mounts, but for their anonymous volumes.
    const distinct = new Map(mounts.map((mount) => [[mount.service, mount.target, mount.source].join("\0"), mount]));
    const places: MountPlace[] = [];
    for (const [, { service, target, kind, source }] of [...distinct].sort(([a], [b]) => (a < b ? -1 : 1))) {
      const path = kind === "folder" ? source : ((await node.engine.volume(source))?.path ?? null);
      const shown = (text: string): string => node.redactor.redact(text);
      places.push({ service, target: shown(target), kind, source: shown(source), host_path: path && shown(path) });
    }
    return places;
  } catch (error) {
    // The stack's state names the cause.
    node.log.debug(`Could not list the mounts of ${name}: ${toFailure(error)}`);
    return null;
  }
}
