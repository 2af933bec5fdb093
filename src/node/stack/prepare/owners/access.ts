// Decides the mode and the owner of what containers mount from a bundle. It does no I/O.
import { isPrivate, type Owner, type Permissions, usualMode } from "../../../../bundle/modes.ts";
import { isWithin } from "../../../../bundle/paths.ts";
import { Failure } from "../../../../core/failure.ts";
import type { Seeds } from "../../state/release-record.ts";
import { type ComposeGrant, type ComposeModel, mapValues } from "../render/compose-model.ts";
import type { MountPlan } from "../stage/mount-plan.ts";
import type { DataRoot } from "../stage/relocate.ts";
import { type ContainerUser, ROOT } from "./users.ts";

/** Added to services with different users that share data. It lies within the usual range of userns-remap. */
const SHARED_GROUP = 61_000;
const SET_GROUP_ID = 0o2000;

export interface Access {
  readonly mode: number;
  /** In the host's ids. */
  readonly owner: Owner;
  /** With another owner, a container could not read it. */
  readonly needsOwner?: true | undefined;
}

/** For a service's own read-only copy. */
export function accessOfCopy(written: Permissions, user: ContainerUser): Access {
  const { mode, owner = ROOT.ids } = written;
  if (!isPrivate(mode) || user.opensAll) return { mode, owner: user.onHost(owner) };
  return { mode, owner: user.onHost(user.ids), needsOwner: true };
}

export interface Mounter {
  readonly service: string;
  readonly user: ContainerUser;
  readonly writes: boolean;
}

/** For the one file or folder that all of `mounters` see. Those in `sharing` reach it through SHARED_GROUP. */
function accessOfData(
  { mode, owner = ROOT.ids }: Permissions,
  isFolder: boolean,
  mounters: readonly Mounter[],
): Access & { readonly sharing: readonly string[] } {
  const limited = mounters.filter(({ user, writes }) => !user.opensAll && (writes || isPrivate(mode)));
  const writers = limited.filter(({ writes }) => writes);
  const { user: first } = writers.find(({ user }) => user.ids[0] === owner[0]) ?? writers[0] ?? limited[0] ?? {};
  if (!first) return { mode, owner: (mounters[0]?.user ?? ROOT).onHost(owner), sharing: [] };
  const { ids } = first;
  const needsOwner = isPrivate(mode) ? ({ needsOwner: true } as const) : {};
  const others = mode & 0o002 ? [] : limited.filter(({ user }) => user.ids[0] !== ids[0]);
  if (others.length === 0) return { mode, owner: first.onHost(ids), ...needsOwner, sharing: [] };
  const granted = (mode & (others.some(({ writes }) => writes) ? 0o700 : 0o500)) >> 3;
  return {
    mode: mode | granted | (isFolder ? SET_GROUP_ID : 0),
    owner: first.onHost([ids[0], SHARED_GROUP]),
    ...needsOwner,
    sharing: limited.map(({ service }) => service),
  };
}

/** The mode and owner of a config or secret: what the service asks for, else those of its `source`. No owner is root. */
export function accessOfGrant(
  { source: name, mode: written, uid, gid }: ComposeGrant,
  source: Permissions,
  user: () => ContainerUser,
): Pick<Access, "mode"> & Partial<Access> {
  const mode = (typeof written === "string" ? Number.parseInt(written, 8) : Number(written ?? source.mode)) & 0o777;
  if (!uid && !gid) return isPrivate(mode) || source.owner ? accessOfCopy({ ...source, mode }, user()) : { mode };
  if (![uid, gid].every((id) => /^\d{0,9}$/.test(String(id ?? "")))) {
    throw new Failure("COMPOSE_INVALID", `The \`uid\` or \`gid\` of ${name} is not a number.`, {
      remedy: "Write the id, not the name.",
    });
  }
  const owner = user().onHost([Number(uid ?? 0), Number(gid ?? 0)]);
  return { mode, owner, ...(owner[0] !== 0 && { needsOwner: true }) };
}

// Works out who owns what among a release's data. It does no I/O.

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
