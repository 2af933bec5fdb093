// Who a service's containers run as, and who that is on the host.
import type { Owner } from "../../../../bundle/modes.ts";
import type { Node } from "../../node.ts";
import type { ComposeModel, ComposeService } from "../render/compose-model.ts";
import type { ServiceImages } from "../stage/services.ts";

export interface ContainerUser {
  /** In the container's terms. */
  readonly ids: Owner;
  /**
   * It runs as root and may open any file. Files then keep their author's owner, which may be the user that it drops
   * to.
   */
  readonly opensAll: boolean;
  /** The host's ids for these of the container. */
  onHost(ids: Owner): Owner;
}

export type Users = ReadonlyMap<string, ContainerUser>;

export const ROOT: ContainerUser = { ids: [0, 0], opensAll: true, onHost: (ids) => ids };

type Range = readonly [start: number, count: number];

/** For these services, whose images must be present where they name a user. */
export async function usersOf(
  node: Pick<Node, "engine" | "disk">,
  model: ComposeModel,
  images: ServiceImages,
  services: Iterable<string>,
): Promise<Users> {
  const remapped = await remapping(node);
  const accounts = new Map<string, string[]>();
  const users = new Map<string, ContainerUser>();
  for (const name of services) {
    const service = model.services[name] ?? {};
    const { id = "", user: ofImage = "" } = images[name] ?? {};
    const written = service.user || ofImage;
    // A finished job's image may have been pruned since.
    if (!/^(\d*|root)(:(\d*|root))?$/.test(written) && id && !accounts.has(id) && (await node.engine.image(id))) {
      accounts.set(id, await node.engine.imageFiles(id, ["/etc/passwd", "/etc/group"]));
    }
    const [passwd = "", group = ""] = accounts.get(id) ?? [];
    const ids = idsOf(written, passwd, group);
    const onHost = service.userns_mode === "host" ? ROOT.onHost : remapped;
    users.set(name, { ids, opensAll: ids[0] === 0 && keepsFileRights(service), onHost });
  }
  return users;
}

/** A name that the image lacks counts as root: the engine will refuse to start it, and say why. */
export function idsOf(written: string, passwd: string, group: string): Owner {
  const [user = "", groupName = ""] = written.split(":");
  const lineOf = (text: string, name: string): string[] =>
    text
      .split("\n")
      .map((line) => line.trim().split(":"))
      .find(([first]) => first === name) ?? [];
  const [, , uid, gid] = /^\d*$/.test(user) ? ["", "", user, user] : lineOf(passwd, user);
  const chosenGid = /^\d*$/.test(groupName) ? groupName || gid : lineOf(group, groupName)[2];
  return [asId(uid), asId(chosenGid)];
}

function asId(text = ""): number {
  return /^\d{1,10}$/.test(text) && Number(text) < 0xffffffff ? Number(text) : 0;
}

function keepsFileRights({ privileged, cap_add, cap_drop }: ComposeService): boolean {
  const names = (list: unknown): boolean =>
    Array.isArray(list) && list.some((name) => /^(CAP_)?(ALL|DAC_OVERRIDE)$/i.test(String(name)));
  return privileged === true || names(cap_add) || !names(cap_drop);
}

async function remapping({ engine, disk }: Pick<Node, "engine" | "disk">): Promise<ContainerUser["onHost"]> {
  const { remappedRoot } = await engine.info();
  if (!remappedRoot) return ROOT.onHost;
  const [uids, gids] = await Promise.all(["/etc/subuid", "/etc/subgid"].map((path) => disk.read(path)));
  return ([uid, gid]) => [
    remappedId(uid, remappedRoot[0], String(uids ?? "")),
    remappedId(gid, remappedRoot[1], String(gids ?? "")),
  ];
}

/** The engine tells only where root lands. The other ids follow through the ranges of the account that has that one. */
export function remappedId(id: number, root: number, subordinates: string): number {
  const lines = subordinates.split("\n").map((line) => line.trim().split(":"));
  const account = lines.find(([, start]) => Number(start) === root)?.[0];
  const listed = lines
    .filter(([name]) => name === account)
    .map(([, start, count]): Range => [Number(start), Number(count)]);
  // Engine 20.10 sorts them.
  const ranges = listed[0]?.[0] === root ? listed : listed.sort(([a], [b]) => a - b);
  let left = id;
  for (const [start, count] of ranges) {
    if (left < count) return start + left;
    left -= count;
  }
  return root + id;
}
