import type { Readable } from "node:stream";
import type { ContainerSettings } from "./container-settings.ts";
import { type Engine, type EngineEvent, PROJECT_LABEL } from "./engine.ts";
import {
  type RawImage,
  type RawInspected,
  type RawListed,
  type RawVolume,
  toContainer,
  toDetails,
  toEvent,
  toImage,
  toVolumePath,
  unframeLogs,
} from "./engine-replies.ts";
import { type EngineRequest, EngineSocket } from "./engine-socket.ts";

/** Stopping waits for the container's own grace period. */
const CHANGE_TIMEOUT_MS = 600_000;
const CONTAINERD_ROOT = "/var/lib/containerd";
/** Health checks run as execs, whose events would wake a follower several times a second. */
const LIFECYCLE = ["create", "start", "die", "stop", "destroy", "pause", "unpause", "oom", "health_status"];

const part = encodeURIComponent;
const ofProject = (project: string | undefined): string[] => [project ? `${PROJECT_LABEL}=${project}` : PROJECT_LABEL];
/** The engine wants the slashes of an image's name as they are. */
const imagePath = (reference: string): string => `/images/${reference.split("/").map(part).join("/")}`;

export function dockerEngine(env: NodeJS.ProcessEnv = process.env): Engine {
  const socket = new EngineSocket(env);
  const post = async (path: string, request: EngineRequest = {}): Promise<void> => {
    await socket.bytes(path, { method: "POST", timeoutMs: CHANGE_TIMEOUT_MS, ...request });
  };
  const remove = async (path: string, absent: number[], query = {}): Promise<boolean> =>
    (await socket.bytes(path, { method: "DELETE", timeoutMs: CHANGE_TIMEOUT_MS, absent, query })) !== undefined;
  /** The engine's own look-up takes the start of an id too, so `db` could find any network. Compose does not. */
  const networkIds = async (name: string): Promise<string[]> =>
    ((await socket.json<{ Id: string; Name: string }[]>("/networks")) ?? [])
      .filter(({ Id, Name }) => Name === name || Id === name)
      .map(({ Id }) => Id);
  const volume = (name: string): Promise<RawVolume | undefined> =>
    socket.json<RawVolume>(`/volumes/${part(name)}`, { absent: [404] });

  return {
    async info() {
      const info = await socket.json<{ ServerVersion: string; DockerRootDir: string; DriverStatus?: unknown }>("/info");
      const containerd = JSON.stringify(info?.DriverStatus ?? "").includes("io.containerd.snapshotter");
      return {
        version: info?.ServerVersion ?? "",
        storageRoots: [info?.DockerRootDir ?? "/", ...(containerd ? [CONTAINERD_ROOT] : [])],
      };
    },
    async containers(project) {
      const query = { all: 1, filters: { label: ofProject(project) } };
      const listed = (await socket.json<RawListed[]>("/containers/json", { query })) ?? [];
      return listed.map(toContainer).sort((a, b) => (a.name < b.name ? -1 : 1));
    },
    async inspect(id) {
      const raw = await socket.json<RawInspected>(`/containers/${part(id)}/json`, { absent: [404] });
      return raw && toDetails(raw);
    },
    async settings(id) {
      const raw = await socket.json<ContainerSettings & RawInspected>(`/containers/${part(id)}/json`, {
        absent: [404],
      });
      const image = raw && (await socket.json<RawImage>(`${imagePath(raw.Image)}/json`, { absent: [404] }));
      return raw && { ...raw, ImageConfig: image?.Config ?? {} };
    },
    async logs(id, lines) {
      const query = { stdout: 1, stderr: 1, tail: lines };
      // 501: its logging driver keeps nothing to read back.
      const bytes = await socket.bytes(`/containers/${part(id)}/logs`, { query, absent: [404, 409, 501] });
      return bytes ? unframeLogs(bytes) : "";
    },
    async addedPaths(id) {
      const path = `/containers/${part(id)}/changes`;
      const changes = await socket.json<{ Path: string; Kind: number }[] | null>(path, {
        absent: [404],
        timeoutMs: CHANGE_TIMEOUT_MS,
      });
      return (changes ?? []).filter(({ Kind }) => Kind === 1).map(({ Path }) => Path);
    },
    async events(project, signal) {
      const filters = { type: ["container"], event: LIFECYCLE, label: ofProject(project) };
      return readEvents(await socket.stream("/events", { query: { filters } }, signal));
    },
    async pastActions(id, sinceMs) {
      const nowMs = Date.now();
      const query = {
        // After the clock was set back it can lie ahead, which the engine refuses.
        since: Math.floor(Math.min(sinceMs, nowMs) / 1000),
        until: (nowMs / 1000).toFixed(3),
        filters: { container: [id] },
      };
      const lines = String(await socket.bytes("/events", { query })).split("\n");
      return lines.filter(Boolean).map((line) => toEvent(JSON.parse(line)).action);
    },
    control: (id, action) => post(`/containers/${part(id)}/${action}`, { absent: action === "stop" ? [404] : [] }),
    rename: (id, name) => post(`/containers/${part(id)}/rename`, { query: { name } }),
    setRestartPolicy(id, policy) {
      const [name, retries = "0"] = policy.split(":");
      return post(`/containers/${part(id)}/update`, {
        json: { RestartPolicy: { Name: name, MaximumRetryCount: Number(retries) } },
      });
    },
    removeContainer: async (id) => void (await remove(`/containers/${part(id)}`, [404], { force: 1 })),
    async image(reference) {
      const raw = await socket.json<RawImage>(`${imagePath(reference)}/json`, { absent: [400, 404] });
      return raw && toImage(raw);
    },
    async images(pattern) {
      const listed = await socket.json<RawImage[]>("/images/json", { query: { filters: { reference: [pattern] } } });
      return (listed ?? []).map(toImage);
    },
    tagImage(id, reference) {
      const colon = reference.lastIndexOf(":");
      const tagged = colon > reference.lastIndexOf("/");
      const [repo, tag] = tagged ? [reference.slice(0, colon), reference.slice(colon + 1)] : [reference, "latest"];
      return post(`${imagePath(id)}/tag`, { query: { repo, tag } });
    },
    removeImage: (reference) => remove(imagePath(reference), [404, 409]),
    exists: async (kind, name) =>
      kind === "network" ? (await networkIds(name)).length > 0 : (await volume(name)) !== undefined,
    async networkUsers(name) {
      const query = { all: 1, filters: { network: [name] } };
      const listed = (await socket.json<RawListed[]>("/containers/json", { query })) ?? [];
      return listed.filter((raw) => Object.hasOwn(raw.NetworkSettings?.Networks ?? {}, name)).map(toContainer);
    },
    async removeNetwork(name) {
      for (const id of await networkIds(name)) await remove(`/networks/${id}`, [404]);
    },
    async volumePath(name) {
      const raw = await volume(name);
      return raw && toVolumePath(raw);
    },
    async volumeDefinition(name) {
      const raw = await volume(name);
      return raw && { driver: raw.Driver, driver_opts: raw.Options ?? {} };
    },
    async projectVolumes(project) {
      const query = { filters: { label: ofProject(project) } };
      const listed = await socket.json<{ Volumes: { Name: string }[] | null }>("/volumes", { query });
      return (listed?.Volumes ?? []).map(({ Name }) => Name);
    },
    removeVolume: async (name) => void (await remove(`/volumes/${part(name)}`, [404])),
    close: () => socket.close(),
  };
}

async function* readEvents(body: Readable): AsyncIterable<EngineEvent> {
  const decoder = new TextDecoder();
  let partial = "";
  try {
    for await (const chunk of body) {
      const lines = (partial + decoder.decode(chunk, { stream: true })).split("\n");
      partial = lines.pop() ?? "";
      for (const line of lines.filter(Boolean)) yield toEvent(JSON.parse(line));
    }
  } catch {
    // However the stream breaks, the follower must look at the engine afresh; that call names the cause.
  }
}
