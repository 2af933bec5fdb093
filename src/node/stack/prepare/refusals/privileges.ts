import { listOf, type Mapping, mappingOf, textsOf } from "../../../../bundle/compose-files.ts";
import {
  type ComposeModel,
  type ComposeMount,
  type ComposeResource,
  type ComposeService,
  HOOKS,
} from "../render/compose-model.ts";
import type { Finding } from "./bundle-paths.ts";
import type { HostMount } from "./host-paths.ts";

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

// Every key of the Compose specification's services, and what in each reaches the host.

/** Gives the parts of a key's value that reach the host. */
type Rule = (value: unknown) => unknown[];

const DEFAULT_CAPABILITY =
  /^(CAP_)?(AUDIT_WRITE|CHOWN|DAC_OVERRIDE|FOWNER|FSETID|KILL|MKNOD|NET_BIND_SERVICE|NET_RAW|SETFCAP|SETGID|SETPCAP|SETUID|SYS_CHROOT)$/i;
/** The engine also knows the host's network, and any container, by an id. */
const HOST_NETWORK = /^(host|container:.*|[0-9a-f]{12,64})$/i;

const any: Rule = (value) => listOf(value).filter((item) => item !== false && item !== "" && item !== 0);
const except =
  (harmless: RegExp): Rule =>
  (value) =>
    any(value).filter((item) => typeof item !== "string" || !harmless.test(item));
const only =
  (harmful: RegExp): Rule =>
  (value) =>
    textsOf(value).filter((item) => harmful.test(item));
const isRaised = (limit: unknown): boolean =>
  [limit, ...Object.values(mappingOf(limit))].some((part) => typeof part === "number" && part !== 0);
const ownNamespace = except(/^(private|shareable|none|service:.+)$/);
/** Every other cache is a folder of the host, or a store that the engine reaches with the host's credentials. */
const registryCache: Rule = (value) =>
  textsOf(value).filter(
    (cache) =>
      cache.includes("=") &&
      !/^(type=(registry|inline)|(ref|mode)=[^,"]*)(,(type=(registry|inline)|(?!type=)[a-z-]+=[^,"]*))*$/.test(cache),
  );

const SERVICE_RULES: Record<string, Rule> = {
  privileged: any,
  cap_add: except(DEFAULT_CAPABILITY),
  security_opt: except(/^(no-new-privileges([:=](true|false))?|seccomp[:=]builtin|apparmor[:=]docker-default)$/),
  network_mode: only(HOST_NETWORK),
  pid: ownNamespace,
  ipc: ownNamespace,
  uts: ownNamespace,
  cgroup: ownNamespace,
  userns_mode: any,
  cgroup_parent: any,
  devices: any,
  device_cgroup_rules: any,
  gpus: any,
  deploy: (deploy) => any(mappingOf(mappingOf(mappingOf(deploy).resources).reservations).devices).map(() => "devices"),
  runtime: except(/^(runc|io\.containerd\.runc\.v2)$/),
  isolation: except(/^default$/),
  // The runtime turns these into properties of a systemd unit on the host.
  annotations: (annotations) => only(/^(org\.systemd|run\.oci|cdi\.k8s\.io)\b/)(Object.keys(mappingOf(annotations))),
  oom_kill_disable: any,
  oom_score_adj: (score) => (Number(score) < 0 ? [score] : []),
  cpu_rt_runtime: any,
  cpu_rt_period: any,
  // Lets a process take real-time priority without any capability.
  ulimits: (limits) => (isRaised(mappingOf(limits).rtprio) ? ["rtprio"] : []),
  credential_spec: any,
  volumes_from: only(/^container:/),
  volume_driver: except(/^local$/),
  use_api_socket: any,
  // Both have Compose run a program on the host.
  provider: any,
  models: any,
  // The engine itself connects for the other drivers: from the host's network, to its sockets, with its credentials.
  logging: (logging) => {
    const { driver, options } = mappingOf(logging);
    const addresses = only(/-address$|-tls-/)(Object.keys(mappingOf(options)));
    return [...except(/^(json-file|local|none|journald|syslog)$/)(driver), ...addresses];
  },
};

const BUILD_RULES: Record<string, Rule> = {
  privileged: any,
  entitlements: any,
  ssh: any,
  network: only(HOST_NETWORK),
  isolation: except(/^default$/),
  cache_from: registryCache,
  cache_to: registryCache,
};

const words = (text: string): Set<string> => new Set(text.split(/\s+/));

/** `volumes`, `build` and hooks have checks of their own. */
const HARMLESS_SERVICE_KEYS = words(`attach blkio_config build cap_drop command configs container_name cpu_count
  cpu_percent cpu_period cpu_quota cpu_shares cpus cpuset depends_on dns dns_opt dns_search domainname entrypoint
  environment expose extends external_links extra_hosts group_add healthcheck hostname image init labels links
  mac_address mem_limit mem_reservation mem_swappiness memswap_limit networks pids_limit platform ports profiles
  pull_policy pull_refresh_after read_only restart scale secrets shm_size stdin_open stop_grace_period stop_signal
  storage_opt sysctls tmpfs tty user volumes working_dir ${HOOKS.join(" ")}`);

/** The specification lets a hook be a whole container. Its own mounts would not be moved to the node's files. */
const HARMLESS_HOOK_KEYS = new Set([...HARMLESS_SERVICE_KEYS, "per_replica"].filter((key) => key !== "volumes"));

const HARMLESS_BUILD_KEYS = words(`additional_contexts args context dockerfile dockerfile_inline extra_hosts labels
  no_cache no_cache_filter platforms provenance pull sbom secrets shm_size tags target ulimits`);

function servicePrivileges(name: string, service: ComposeService): Finding[] {
  return [
    ...reachingKeys(`services.${name}`, service, SERVICE_RULES, HARMLESS_SERVICE_KEYS),
    ...reachingKeys(`services.${name}.build`, service.build ?? {}, BUILD_RULES, HARMLESS_BUILD_KEYS),
    ...HOOKS.flatMap((kind) =>
      (service[kind] ?? []).flatMap((hook) =>
        reachingKeys(`services.${name}.${kind}`, hook, SERVICE_RULES, HARMLESS_HOOK_KEYS),
      ),
    ),
  ];
}

/** A key from a later Compose counts as reaching the host until it is listed here. */
function reachingKeys(at: string, settings: Mapping, rules: Record<string, Rule>, harmless: Set<string>): Finding[] {
  return Object.entries(settings)
    .filter(([key]) => !harmless.has(key) && !key.startsWith("x-"))
    .flatMap(([key, value]) =>
      ((Object.hasOwn(rules, key) && rules[key]) || any)(value).map((part) => ({
        where: `${at}.${key}`,
        value: typeof part === "string" ? part : undefined,
      })),
    );
}
