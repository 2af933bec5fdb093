// Every key of the Compose specification's services, and what in each reaches the host.
import { listOf, type Mapping, mappingOf, textsOf } from "../../../../bundle/compose-files.ts";
import { type ComposeService, HOOKS } from "../render/compose-model.ts";
import type { Finding } from "./bundle-paths.ts";

/** Gives the parts of a key's value that reach the host. */
type Rule = (value: unknown) => unknown[];

const DEFAULT_CAPABILITY =
  /^(CAP_)?(AUDIT_WRITE|CHOWN|DAC_OVERRIDE|FOWNER|FSETID|KILL|MKNOD|NET_BIND_SERVICE|NET_RAW|SETFCAP|SETGID|SETPCAP|SETUID|SYS_CHROOT)$/i;
/** The engine also knows the host's network, and any container, by an id. */
export const HOST_NETWORK = /^(host|container:.*|[0-9a-f]{12,64})$/i;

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

export function servicePrivileges(name: string, service: ComposeService): Finding[] {
  return [
    ...judge(`services.${name}`, service, SERVICE_RULES, HARMLESS_SERVICE_KEYS),
    ...judge(`services.${name}.build`, service.build ?? {}, BUILD_RULES, HARMLESS_BUILD_KEYS),
    ...HOOKS.flatMap((kind) =>
      (service[kind] ?? []).flatMap((hook) =>
        judge(`services.${name}.${kind}`, hook, SERVICE_RULES, HARMLESS_HOOK_KEYS),
      ),
    ),
  ];
}

/** A key from a later Compose counts as reaching the host until it is listed here. */
function judge(at: string, settings: Mapping, rules: Record<string, Rule>, harmless: Set<string>): Finding[] {
  return Object.entries(settings)
    .filter(([key]) => !harmless.has(key) && !key.startsWith("x-"))
    .flatMap(([key, value]) =>
      ((Object.hasOwn(rules, key) && rules[key]) || any)(value).map((part) => ({
        where: `${at}.${key}`,
        value: typeof part === "string" ? part : undefined,
      })),
    );
}
