import { canonicalJson } from "../../core/canonical-json.ts";
import { isAnonymousVolume } from "../../node/stack/data/mounts.ts";
import type {
  ContainerSettings,
  HostConfig,
  MountPoint,
  ProcessConfig,
} from "../../platform/engine/container-settings.ts";
import type { Container } from "../../platform/engine/engine.ts";

import type { Found } from "./find.ts";

type Fields = Record<string, unknown>;

/** How the rest of the project is called in the model that the service goes into. */
export interface Surroundings {
  readonly project: string;
  volumeKey(name: string): string;
  networkKey(name: string): string;
  /** The service of a container, given by its id or name, if it is part of the project. */
  serviceOf(reference: string): string | undefined;
}

/** The engine's fields that Compose takes as they are, by Compose's name. */
const FROM_CONFIG = {
  user: "User",
  working_dir: "WorkingDir",
  domainname: "Domainname",
  stop_signal: "StopSignal",
  tty: "Tty",
  stdin_open: "OpenStdin",
};

const FROM_HOST_CONFIG = {
  init: "Init",
  privileged: "Privileged",
  read_only: "ReadonlyRootfs",
  cap_add: "CapAdd",
  cap_drop: "CapDrop",
  security_opt: "SecurityOpt",
  group_add: "GroupAdd",
  dns: "Dns",
  dns_opt: "DnsOptions",
  dns_search: "DnsSearch",
  extra_hosts: "ExtraHosts",
  sysctls: "Sysctls",
  storage_opt: "StorageOpt",
  device_cgroup_rules: "DeviceCgroupRules",
  uts: "UTSMode",
  userns_mode: "UsernsMode",
  cgroup: "CgroupnsMode",
  cgroup_parent: "CgroupParent",
  runtime: "Runtime",
  shm_size: "ShmSize",
  mem_limit: "Memory",
  mem_reservation: "MemoryReservation",
  memswap_limit: "MemorySwap",
  mem_swappiness: "MemorySwappiness",
  oom_kill_disable: "OomKillDisable",
  oom_score_adj: "OomScoreAdj",
  pids_limit: "PidsLimit",
  cpu_shares: "CpuShares",
  cpu_period: "CpuPeriod",
  cpu_quota: "CpuQuota",
  cpuset: "CpusetCpus",
};

/** What a container can have and a rebuilt service does not carry over. */
const NOT_CARRIED = /^(AutoRemove|Links|PublishAllPorts|Blkio\w+|CpuRealtime\w+|CpusetMems|VolumeDriver|Annotations)$/;

/** The Compose service that would create this container again. */
export function rebuildService(container: Found, around: Surroundings): Fields {
  const { settings } = container;
  const { HostConfig: host } = settings;
  const { Name: restart = "", MaximumRetryCount: retries = 0 } = host.RestartPolicy ?? {};
  const generated = !container.foreign && new RegExp(`^${around.project}[-_].+[-_]\\d+$`).test(container.name);
  return withoutEmpty({
    container_name: generated ? undefined : container.name,
    restart: restart === "on-failure" && retries > 0 ? `${restart}:${retries}` : restart,
    ...renamed(FROM_HOST_CONFIG, host),
    ...processFields(container, settings),
    ...resourceFields(host),
    ...networkFields(container, settings, around),
    pid: sharedNamespace(host.PidMode, around),
    ipc: sharedNamespace(host.IpcMode, around),
    volumes: [...(settings.Mounts ?? []).flatMap((mount) => volumeEntry(mount, host, around)), ...tmpfsEntries(host)],
    tmpfs: Object.entries(host.Tmpfs ?? {}).map(([path, options]) => (options ? `${path}:${options}` : path)),
  });
}

export function settingsNotCarried({ Config, HostConfig: host, NetworkSettings }: ContainerSettings): string[] {
  const networks = Object.keys(NetworkSettings.Networks ?? {});
  const others = {
    // To the engine it means "never swap", and to Compose "not set".
    MemorySwappiness: host.MemorySwappiness === 0,
    MacAddress: Config.MacAddress,
    "the default bridge": networks.length > 1 && networks.includes("bridge"),
  };
  const fields = Object.keys(withoutEmpty(host)).filter((field) => NOT_CARRIED.test(field));
  return [...fields, ...Object.keys(withoutEmpty(others))];
}

function processFields({ id }: Container, { Config: own, ImageConfig: image, HostConfig }: ContainerSettings): Fields {
  const changed = <K extends keyof ProcessConfig>(key: K): ProcessConfig[K] | undefined =>
    canonicalJson(own[key]) === canonicalJson(image[key]) ? undefined : own[key];
  const entrypoint = changed("Entrypoint");
  const ownsHostname = !/^(host$|container:)/.test(HostConfig.NetworkMode ?? "") && HostConfig.UTSMode !== "host";
  const labels = Object.entries(own.Labels ?? {}).filter(
    ([key, value]) => !key.startsWith("com.docker.compose.") && image.Labels?.[key] !== value,
  );
  const variables = (own.Env ?? []).filter((pair) => pair.includes("=") && !image.Env?.includes(pair));
  const check = changed("Healthcheck");
  const duration = (ns = 0): string | undefined => (ns > 0 ? `${Math.round(ns / 1e6)}ms` : undefined);
  return {
    ...Object.fromEntries(Object.entries(FROM_CONFIG).map(([field, key]) => [field, changed(key)])),
    // An entrypoint of its own drops the image's command, and a cleared one must stay cleared.
    entrypoint:
      entrypoint === undefined || entrypoint?.length ? entrypoint : image.Entrypoint?.length ? [""] : undefined,
    command: entrypoint === undefined ? changed("Cmd") : own.Cmd,
    hostname: ownsHostname && !id.startsWith(own.Hostname ?? "") ? own.Hostname : undefined,
    environment: Object.fromEntries(variables.map((pair) => pair.split(/=(.*)/s, 2))),
    labels: Object.fromEntries(labels),
    expose: Object.keys(own.ExposedPorts ?? {}).filter(
      (port) => !image.ExposedPorts?.[port] && !HostConfig.PortBindings?.[port],
    ),
    stop_grace_period: typeof own.StopTimeout === "number" ? `${own.StopTimeout}s` : undefined,
    healthcheck: withoutEmpty({
      test: check?.Test,
      interval: duration(check?.Interval),
      timeout: duration(check?.Timeout),
      start_period: duration(check?.StartPeriod),
      start_interval: duration(check?.StartInterval),
      retries: check?.Retries,
    }),
  };
}

function resourceFields(host: HostConfig): Fields {
  const devices = (host.DeviceRequests ?? []).map(({ Driver, Count, DeviceIDs, Capabilities }) =>
    withoutEmpty({ driver: Driver, count: Count, device_ids: DeviceIDs, capabilities: Capabilities?.flat() }),
  );
  return {
    cpus: (host.NanoCpus ?? 0) / 1e9,
    logging: withoutEmpty({ driver: host.LogConfig?.Type, options: host.LogConfig?.Config }),
    ulimits: Object.fromEntries((host.Ulimits ?? []).map(({ Name, Soft, Hard }) => [Name, { soft: Soft, hard: Hard }])),
    devices: host.Devices?.map((d) => `${d.PathOnHost}:${d.PathInContainer}:${d.CgroupPermissions || "rwm"}`),
    deploy: devices.length > 0 ? { resources: { reservations: { devices } } } : undefined,
  };
}

function networkFields({ id, name }: Container, settings: ContainerSettings, around: Surroundings): Fields {
  const { NetworkMode: mode = "default", PortBindings: bindings } = settings.HostConfig;
  const ports = Object.entries(bindings ?? {}).flatMap(([port, published]) => {
    const [target, protocol] = port.split("/");
    return (published ?? []).map(({ HostIp, HostPort }) =>
      withoutEmpty({ target: Number(target), protocol, host_ip: HostIp, published: HostPort }),
    );
  });
  if (/^(host$|none$|container:)/.test(mode)) return { network_mode: sharedNamespace(mode, around) };
  // Compose cannot join the default bridge beside other networks; the others are the ones with names to resolve.
  const joined = Object.entries(settings.NetworkSettings.Networks ?? {}).filter(([network]) => network !== "bridge");
  if (joined.length === 0) return { ports, network_mode: "bridge" };
  const networks = joined.map(([network, { Aliases, IPAMConfig }]) => [
    around.networkKey(network),
    withoutEmpty({
      aliases: [...new Set(Aliases)].filter((alias) => alias !== name && alias !== id.slice(0, 12)),
      ipv4_address: IPAMConfig?.IPv4Address,
      ipv6_address: IPAMConfig?.IPv6Address,
    }),
  ]);
  return { ports, networks: Object.fromEntries(networks) };
}

function sharedNamespace(mode: unknown, around: Surroundings): unknown {
  const service = typeof mode === "string" && mode.startsWith("container:") && around.serviceOf(mode.slice(10));
  return service ? `service:${service}` : mode;
}

function volumeEntry(mount: MountPoint, host: HostConfig, around: Surroundings): Fields[] {
  const { Type: type, Name: name = "", Destination: target, Propagation: propagation } = mount;
  const common = { type, target, read_only: !mount.RW };
  if (type === "bind") {
    const selinux = mount.Mode?.split(",").find((option) => option === "z" || option === "Z");
    const bind = withoutEmpty({ selinux, propagation: propagation === "rprivate" ? undefined : propagation });
    return [withoutEmpty({ ...common, source: mount.Source, bind })];
  }
  if (type !== "volume") return [];
  const options = host.Mounts?.find(({ Target }) => Target === target)?.VolumeOptions;
  const volume = withoutEmpty({ nocopy: options?.NoCopy, subpath: options?.Subpath });
  return [withoutEmpty({ ...common, source: isAnonymousVolume(name) ? undefined : around.volumeKey(name), volume })];
}

function tmpfsEntries(host: HostConfig): Fields[] {
  return (host.Mounts ?? [])
    .filter(({ Type }) => Type === "tmpfs")
    .map(({ Target: target, TmpfsOptions: options }) =>
      withoutEmpty({ type: "tmpfs", target, tmpfs: withoutEmpty({ size: options?.SizeBytes, mode: options?.Mode }) }),
    );
}

function renamed(names: Readonly<Record<string, string>>, source: Readonly<Fields>): Fields {
  return Object.fromEntries(Object.entries(names).map(([field, key]) => [field, source[key]]));
}

/** The engine spells "not set" as null, false, 0, an empty text or an empty list. */
function withoutEmpty(fields: Readonly<Fields>): Fields {
  const isSet = (value: unknown): boolean =>
    typeof value === "object" ? Object.keys(value ?? {}).length > 0 : !!value;
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => isSet(value)));
}
