// How a container was created, in the Engine API's own words. It holds secret values, so only adoption asks for it.

type List<T = string> = readonly T[] | null;
type Texts = Readonly<Record<string, string>> | null;

/** What an image sets, and a container inherits unless it overrides it. */
export interface ProcessConfig {
  readonly Env?: List;
  readonly Cmd?: List;
  readonly Entrypoint?: List;
  readonly Labels?: Texts;
  readonly ExposedPorts?: Readonly<Record<string, unknown>> | null;
  readonly Hostname?: string;
  readonly StopTimeout?: number | null;
  readonly Healthcheck?: {
    readonly Test?: List;
    readonly Interval?: number;
    readonly Timeout?: number;
    readonly StartPeriod?: number;
    readonly StartInterval?: number;
    readonly Retries?: number;
  } | null;
  readonly [other: string]: unknown;
}

export interface HostConfig {
  readonly NetworkMode?: string;
  readonly Binds?: List;
  readonly SecurityOpt?: List;
  readonly Mounts?: List<{
    readonly Type: string;
    readonly Source?: string;
    readonly Target: string;
    readonly VolumeOptions?: { readonly NoCopy?: boolean; readonly Subpath?: string } | null;
    readonly TmpfsOptions?: { readonly SizeBytes?: number; readonly Mode?: number } | null;
  }>;
  readonly Tmpfs?: Texts;
  readonly PortBindings?: Readonly<Record<string, List<{ readonly HostIp: string; readonly HostPort: string }>>> | null;
  readonly RestartPolicy?: { readonly Name: string; readonly MaximumRetryCount: number };
  readonly LogConfig?: { readonly Type: string; readonly Config: Texts };
  readonly NanoCpus?: number;
  readonly Ulimits?: List<{ readonly Name: string; readonly Soft: number; readonly Hard: number }>;
  readonly Devices?: List<Readonly<Record<"PathOnHost" | "PathInContainer" | "CgroupPermissions", string>>>;
  readonly DeviceRequests?: List<{
    readonly Driver: string;
    readonly Count: number;
    readonly DeviceIDs: List;
    readonly Capabilities: List<readonly string[]>;
  }>;
  readonly [other: string]: unknown;
}

export interface Endpoint {
  readonly Aliases?: List;
  readonly IPAMConfig?: { readonly IPv4Address?: string; readonly IPv6Address?: string } | null;
}

export interface MountPoint {
  readonly Type: string;
  readonly Name?: string;
  readonly Source: string;
  readonly Destination: string;
  readonly Mode?: string;
  readonly Propagation?: string;
  readonly RW: boolean;
}

export interface ContainerSettings {
  readonly Created: string;
  readonly Config: ProcessConfig;
  readonly HostConfig: HostConfig;
  readonly Mounts: List<MountPoint>;
  readonly NetworkSettings: { readonly Networks: Readonly<Record<string, Endpoint>> | null };
  /** Empty when the image is gone. */
  readonly ImageConfig: ProcessConfig;
}
