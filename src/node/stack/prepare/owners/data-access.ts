// Works out who owns what among a release's data. It does no I/O.
import { isPrivate, usualMode } from "../../../../bundle/modes.ts";
import { isWithin } from "../../../../bundle/paths.ts";
import type { Seeds } from "../../state/release-record.ts";
import { type ComposeModel, mapValues } from "../render/compose-model.ts";
import type { MountPlan } from "../stage/mount-plan.ts";
import type { DataRoot } from "../stage/relocate.ts";
import { accessOfData, SHARED_GROUP } from "./access.ts";
import type { ContainerUser } from "./users.ts";

/** For a file under `data` that its author's folder does not have. */
const NEW_FILE_MODE = 0o600;

export interface DataAccess {
  readonly seeds: Seeds;
  /** The services that share data with one of another user. */
  readonly sharing: ReadonlySet<string>;
}

/** What `isAdopted` keeps the owners that it has, so no service needs to change for it. */
export function planData(
  plan: MountPlan,
  dataRoots: readonly DataRoot[],
  userOf: (service: string) => ContainerUser,
  isAdopted: (path: string) => boolean,
): DataAccess {
  const files = plan.filesBeneath("").filter((file) => dataRoots.some((root) => isWithin(file.path, root.path)));
  // A config's or secret's file that the bundle lacks is the operator's to provide.
  const made = dataRoots.filter(({ path, isBind }) => isBind && !files.some((file) => file.path === path));
  const places = [
    ...files.flatMap((file) =>
      file.kind === "link" ? [] : [{ ...file, written: file.permissions, usual: usualMode(file) }],
    ),
    ...made.map(({ path, folder }) => ({
      path,
      kind: folder ? "folder" : "file",
      written: plan.modes.at(path) ?? (folder ? undefined : { mode: NEW_FILE_MODE }),
      usual: folder ? 0o755 : undefined,
    })),
  ];
  const access = new Map<string, NonNullable<Seeds["access"]>[number]>();
  const sharing = new Set<string>();
  for (const { path, kind, written, usual } of places) {
    const mounters = dataRoots
      .filter((root) => isWithin(path, root.path))
      .map(({ service, writes }) => ({ service, writes, user: userOf(service) }))
      .slice(0, isAdopted(path) ? 1 : undefined);
    const { sharing: services, ...given } = accessOfData(written ?? { mode: usual ?? 0 }, kind === "folder", mounters);
    for (const service of services) sharing.add(service);
    if (given.mode !== usual || given.owner.some((id) => id !== 0)) access.set(path, { path, ...given });
  }
  const roots = dataRoots.map(({ path, folder }) => {
    const owner = access.get(path)?.owner;
    return { path, folder, owner: owner?.some((id) => id !== 0) ? owner : null };
  });
  return {
    seeds: { roots, files: files.map(({ permissions, ...file }) => file), access: [...access.values()] },
    sharing,
  };
}

export function withSharedGroup(model: ComposeModel, sharing: ReadonlySet<string>): ComposeModel {
  const services = mapValues(model.services, (service, name) =>
    sharing.has(name) ? { ...service, group_add: [service.group_add ?? [], String(SHARED_GROUP)].flat() } : service,
  );
  return { ...model, services };
}

/** Different users cannot share one private file unchanged. One that nobody may write, they need not: each gets a copy. */
export function isCopiedForEach(mode: number | undefined, users: readonly ContainerUser[]): boolean {
  if (mode === undefined || !isPrivate(mode) || mode & 0o222) return false;
  return new Set(users.flatMap(({ ids, opensAll }) => (opensAll ? [] : [ids[0]]))).size > 1;
}
