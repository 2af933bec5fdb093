// Decides the mode and the owner of what containers mount from a bundle. It does no I/O.
import { isPrivate, type Owner, type Permissions } from "../../../../bundle/modes.ts";
import { type ContainerUser, ROOT } from "./users.ts";

/** Added to services with different users that share data. It lies within the usual range of userns-remap. */
export const SHARED_GROUP = 61_000;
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
export function accessOfData(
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
