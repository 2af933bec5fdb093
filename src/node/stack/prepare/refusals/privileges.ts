import type { ComposeModel, ComposeMount, ComposeResource } from "../render/compose-model.ts";
import type { Finding } from "./bundle-paths.ts";
import type { HostMount } from "./host-paths.ts";
import { HOST_NETWORK, servicePrivileges } from "./service-privileges.ts";

/** Reaches the host, unless it is a mount that the node's `allowed_host_paths` covers. */
export interface Privilege extends Finding {
  readonly mount?: HostMount;
}

const KNOWN_SECTIONS = /^(name|version|services|volumes|networks|configs|secrets|x-.*)$/;
/** Any other name, such as `/etc`, the engine takes for a path. */
const VOLUME_NAME = /^[a-zA-Z0-9][a-zA-Z0-9_.-]*$/;
/** A flag that makes the kernel ignore the file system's type. */
const REMOUNT_OPTION = /^(r?bind|remount|move|r?shared|r?slave)$/;
const THIS_HOST = /(^|[=/[])(localhost|127\.[\d.]+|0\.0\.0\.0|::1?)($|[,:/\]])/i;

/** Everything in a resolved model that reaches the host. */
export function privilegesOf(model: ComposeModel, isInBundle: (path: string) => boolean): Privilege[] {
  return [
    ...Object.keys(model).flatMap((key) => (KNOWN_SECTIONS.test(key) ? [] : [{ where: key }])),
    ...Object.entries(model.services).flatMap(([name, service]) => [
      ...servicePrivileges(name, service),
      ...(service.volumes ?? []).flatMap((mount) => mountPrivileges(`services.${name}.volumes`, mount, isInBundle)),
    ]),
    ...Object.entries(model.volumes ?? {}).flatMap(([name, volume]) => volumePrivileges(name, volume, model)),
    ...Object.entries(model.networks ?? {}).flatMap(([name, network]) =>
      networkPrivileges(`networks.${name}`, network),
    ),
    ...Object.entries(model.secrets ?? {}).flatMap(([name, { driver }]) =>
      driver ? [{ where: `secrets.${name}.driver`, value: driver }] : [],
    ),
  ];
}

function mountPrivileges(where: string, mount: ComposeMount, isInBundle: (path: string) => boolean): Privilege[] {
  const { type, source = "", bind = {} } = mount;
  if (type === "tmpfs" || type === "image") return [];
  if (type === "volume") return source === "" || VOLUME_NAME.test(source) ? [] : [{ where, value: source }];
  if (type !== "bind") return [{ where, value: type }];
  // What a container mounts beneath a shared mount appears on the host.
  if (/shared/.test(bind.propagation ?? "")) return [{ where, value: bind.propagation }];
  if (isInBundle(source)) return [];
  // An SELinux option relabels the host's files, also on a read-only mount, and `recursive` can open what is mounted beneath it.
  const writable = !mount.read_only || Boolean(bind.selinux) || bind.recursive === "writable";
  return [{ where, value: source, mount: { path: source, writable } }];
}

function volumePrivileges(key: string, volume: ComposeResource, model: ComposeModel): Privilege[] {
  const { name = key, driver = "local", driver_opts: options = {} } = volume;
  if (!VOLUME_NAME.test(name)) return [{ where: `volumes.${key}.name`, value: name }];
  if (driver !== "local") return [{ where: `volumes.${key}.driver`, value: driver }];
  const { type = "", device = "", o = "" } = options;
  const flags = o.split(",");
  const where = `volumes.${key}.driver_opts`;
  if (flags.some((flag) => REMOUNT_OPTION.test(flag))) {
    if (flags.some((flag) => !/^(r?bind|r[ow]|defaults|no\w+)$/.test(flag))) return [{ where, value: o }];
    const written = Object.values(model.services).some(({ volumes = [] }) =>
      volumes.some((mount) => mount.source === key && !mount.read_only),
    );
    return [{ where, value: device, mount: { path: device, writable: written } }];
  }
  if (type === "tmpfs" || `${type}${device}${o}` === "") return [];
  const isShare = /^(nfs4?|cifs|smb3)$/.test(type) && !THIS_HOST.test(`${o},${device}`) && !THIS_HOST.test(device);
  return isShare ? [] : [{ where, value: device || type }];
}

function networkPrivileges(at: string, network: NonNullable<ComposeModel["networks"]>[string]): Privilege[] {
  const { name = "", driver = "bridge", driver_opts = {}, ipam: { driver: ipam = "default" } = {} } = network;
  const bridge = driver_opts["com.docker.network.bridge.name"];
  return [
    ...(HOST_NETWORK.test(name) ? [{ where: `${at}.name`, value: name }] : []),
    ...(/^(bridge|overlay|null|default)$/.test(driver) ? [] : [{ where: `${at}.driver`, value: driver }]),
    ...(ipam === "default" ? [] : [{ where: `${at}.ipam.driver`, value: ipam }]),
    // It may name a bridge that the host already has, with the host's own interfaces on it.
    ...(bridge ? [{ where: `${at}.driver_opts`, value: bridge }] : []),
  ];
}
