import { posix } from "node:path";
import type { ContainerSettings } from "./container-settings.ts";
import type { Copies } from "./copies/copies.ts";
import type { Detached } from "./detached.ts";
import type { ImageStore } from "./image-store.ts";
import type { Streams } from "./streams.ts";
import type { Attachment, Binding, Network, Placeholder, Traffic } from "./traffic/traffic.ts";

export const PROJECT_LABEL = "com.docker.compose.project";
export const SERVICE_LABEL = "com.docker.compose.service";

/** A path in a container as the engine reports a mount there, however an image or a Compose file spells it. */
export function mountTarget(path: string): string {
  return posix.normalize(path).replace(/(.)\/$/, "$1");
}

export interface Mount {
  readonly type: string;
  /** A volume's name, or a path on the host. */
  readonly source: string;
  readonly target: string;
  readonly writable: boolean;
}

/** A container of a Compose project, as the engine lists it. */
export interface Container {
  readonly id: string;
  readonly name: string;
  readonly project: string;
  readonly service: string;
  /** Made by `compose run` or for a `pre_start` hook, so no part of the stack's health. */
  readonly oneOff: boolean;
  readonly image: string;
  readonly imageId: string;
  readonly state: "created" | "running" | "paused" | "restarting" | "removing" | "exited" | "dead";
  readonly health: "starting" | "healthy" | "unhealthy" | null;
  readonly exitCode: number | null;
  /** The list gives uptime only roughly. */
  readonly upAtLeastMs?: number;
  readonly labels: Readonly<Record<string, string>>;
  readonly mounts: readonly Mount[];
}

export interface ContainerDetails extends Container {
  readonly startedAtMs: number;
  readonly finishedAtMs: number;
  readonly restartCount: number;
  readonly restartPolicy: string;
  readonly oomKilled: boolean;
  /** The ids of the containers whose network, processes or IPC it was made to share. */
  readonly joined?: readonly string[];
  /** The engine's reason for not starting it, or the last output of a failing health check. */
  readonly complaint: string;
  /** Its health check, from the Compose file or the image. */
  readonly check?: HealthCheck | undefined;
  /** It or its image exposes a port. */
  readonly exposes?: boolean;
  /** The fixed addresses and host ports without which it cannot start, in words. */
  readonly claims?: readonly string[];
  /** The addresses and host ports that it has now, in the same words. */
  readonly holds?: readonly string[];
  /** On the engine's host. */
  readonly pid?: number;
  readonly attachments?: readonly Attachment[];
  /** Its published TCP ports. */
  readonly bindings?: readonly Binding[];
  readonly udpBindings?: readonly Binding[];
  /** Such as `80/tcp`. */
  readonly exposed?: readonly string[];
}

/** With the engine's defaults filled in. */
export interface HealthCheck {
  readonly command: readonly string[];
  readonly intervalMs: number;
  readonly timeoutMs: number;
  readonly startPeriodMs: number;
  readonly retries: number;
}

/** A command for a running container. What is left out is as for the container's own process. */
export interface ExecRequest {
  readonly command: readonly string[];
  readonly user?: string | undefined;
  readonly privileged?: boolean | undefined;
  readonly workingDir?: string | undefined;
  /** Each as `NAME=value`. */
  readonly environment?: readonly string[] | undefined;
  readonly timeoutMs: number;
  /** How much of the output's end to give, if not the usual. */
  readonly keptBytes?: number;
}

export interface ExecResult {
  /** `null` when the container does not run, or the command has not ended in time. The engine cannot end one. */
  readonly exitCode: number | null;
  /** Its end only. */
  readonly output: string;
}

export interface HttpQuestion {
  readonly port: number;
  readonly path: string;
  readonly timeoutMs: number;
  /** The host is known not to reach the container. */
  readonly fromInside?: boolean | undefined;
}

/** `silence` says how the container failed to answer, and `unasked` why the request could not be made. */
export type HttpAnswer = { readonly status: number } | { readonly silence: string } | { readonly unasked: string };

export interface PastEvent extends EngineEvent {
  readonly atMs: number;
  /** The signal's number, for a `kill`. */
  readonly signal?: number | undefined;
  /** For a `die`. */
  readonly exitCode?: number | undefined;
}

/** What the engine remembers of its present run. */
export interface EngineHistory {
  /** When that run began; `null` on an engine without its default network. A restart under `live-restore` keeps it. */
  readonly startedAtMs: number | null;
  /** Oldest first. */
  readonly events: readonly PastEvent[];
  /** Nothing is forgotten yet. The engine keeps only its last 256 events, which health checks use up within minutes. */
  readonly whole: boolean;
}

export interface EngineEvent {
  readonly project: string;
  readonly containerId: string;
  /** Such as `start`, `die` or `health_status`. */
  readonly action: string;
}

export interface EngineInfo {
  readonly version: string;
  /** Every folder that images fill: the data root, and containerd's when it stores them. */
  readonly storageRoots: readonly string[];
  /** Under userns-remap, the host's user and group id for a container's root. */
  readonly remappedRoot?: readonly [number, number] | undefined;
}

export interface Image {
  readonly id: string;
  /** The containerd store also lists a name that was pulled by digest here. */
  readonly tags: readonly string[];
  /** As `repository@sha256:…`. The containerd store makes one up, from the id, for every tag. */
  readonly digests: readonly string[];
  /** It was made by `docker import`. */
  readonly imported?: boolean;
  /** The user that it runs as; empty for root. */
  readonly user: string;
  /** Paths that get an anonymous volume. */
  readonly volumes: readonly string[];
  /** Those of `volumes` that the image spells otherwise, as in `VOLUME /data/`. */
  readonly respeltVolumes?: readonly string[];
  readonly check?: HealthCheck | undefined;
  readonly platform: string;
  /** The engine runs it, but tells nothing of its settings: the containerd store does so when it lacks a layer's blob. */
  readonly opaque?: boolean;
}

export interface Volume {
  /** What keeps its files. With a `folder` or a `share`, they outlive the volume. */
  readonly store: "engine" | "folder" | "share" | "plugin" | "memory";
  /** Where they are on the host; `null` when they are out of sight. */
  readonly path: string | null;
  /** Before Engine 23 this moves whenever a file is added to it. */
  readonly createdAt: string;
  /** Empty unless Compose made it. */
  readonly project: string;
}

export interface VolumeSettings {
  readonly driver?: string | undefined;
  readonly options?: Readonly<Record<string, string>> | undefined;
  readonly labels: Readonly<Record<string, string>>;
}

/** One platform's part of an image. */
export interface ImageVariant {
  readonly platform: string;
  /** The ids of the containers that were made from this very content, under whichever image id. */
  readonly containers: readonly string[];
}

export interface RegistryLogin {
  readonly username?: string | undefined;
  readonly password?: string | undefined;
  readonly identitytoken?: string | undefined;
  readonly registrytoken?: string | undefined;
}

export interface RegistryQuestion {
  readonly login: RegistryLogin | undefined;
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
}

/**
 * The Docker Engine, over its socket. When it cannot be asked, every call fails, with DOCKER_MISSING if nothing
 * listens and ENGINE_UNAVAILABLE otherwise; `undefined` and empty lists always mean that it answered.
 */
export interface Engine {
  info(): Promise<EngineInfo>;
  /** In every state; of one project, or of all. */
  containers(project?: string): Promise<Container[]>;
  inspect(id: string): Promise<ContainerDetails | undefined>;
  settings(id: string): Promise<ContainerSettings | undefined>;
  logs(id: string, lines: number): Promise<string>;
  /** Paths that the container has added to its own file system, outside its mounts. */
  addedPaths(id: string): Promise<string[]>;
  /** Resolves once subscribed. The stream ends when `signal` fires or the engine goes away. */
  events(project: string | undefined, signal: AbortSignal): Promise<AsyncIterable<EngineEvent>>;
  history(): Promise<EngineHistory>;
  /** That part of its history alone, which costs far less. */
  startedAtMs(): Promise<number | null>;
  exec(id: string, request: ExecRequest, signal?: AbortSignal): Promise<ExecResult>;
  streams(): Promise<Streams>;
  detached(): Promise<Detached>;
  /** How a container answers a GET. The request reaches nothing outside the container's project. */
  httpStatus(id: string, question: HttpQuestion): Promise<HttpAnswer>;
  /** A container that is gone counts as stopped. */
  control(id: string, action: "stop" | "restart" | "unpause"): Promise<void>;
  rename(id: string, name: string): Promise<void>;
  setRestartPolicy(id: string, policy: string): Promise<void>;
  /** Keeps its volumes. */
  removeContainer(id: string): Promise<void>;
  image(reference: string): Promise<Image | undefined>;
  /** Those that are here. Only the containerd store tells them, from Engine 28 on. */
  imageVariants(reference: string): Promise<ImageVariant[]>;
  /** Has the engine ask the registry what a name means there. Nothing is pulled, and no tag moves. */
  registryDigest(reference: string, question: RegistryQuestion): Promise<{ digest: string } | { reason: string }>;
  /** Images with a tag that matches the pattern. */
  images(pattern: string): Promise<Image[]>;
  /** The text of these files in an image, which is not run; empty for one that it lacks. */
  imageFiles(id: string, paths: readonly string[]): Promise<string[]>;
  imageStore(): Promise<ImageStore>;
  tagImage(id: string, reference: string): Promise<void>;
  /** Removes a tag, and the image with its last one. False when a container still needs it. */
  removeImage(reference: string): Promise<boolean>;
  exists(kind: "network" | "volume", name: string): Promise<boolean>;
  /** The containers on a network, in every state and of any project or none. */
  networkUsers(name: string): Promise<Container[]>;
  network(name: string): Promise<Network | undefined>;
  /** Gives its id. */
  startPlaceholder(placeholder: Placeholder): Promise<string>;
  connectPlaceholder(id: string, networks: Placeholder["networks"]): Promise<void>;
  disconnectPlaceholder(id: string, networks: readonly string[]): Promise<void>;
  /** `helper` names the container that it works through. */
  traffic(helper: string): Promise<Traffic>;
  /** What a container's processes take, without the files that the kernel has cached for them. */
  memoryBytes(id: string): Promise<number>;
  removeNetwork(name: string): Promise<void>;
  volume(name: string): Promise<Volume | undefined>;
  /** In the terms of a Compose file. */
  volumeDefinition(name: string): Promise<{ driver: string; driver_opts: Record<string, string> } | undefined>;
  /** One of that name that exists is left as it is. */
  createVolume(name: string, settings: VolumeSettings): Promise<void>;
  copies(): Promise<Copies>;
  projectVolumes(project: string): Promise<string[]>;
  removeVolume(name: string): Promise<void>;
  close(): Promise<void>;
}
