import type { Readable } from "node:stream";
import { toFailure } from "../../core/failure.ts";
import type { ContainerSettings } from "./container-settings.ts";
import { containerdRoot } from "./containerd-root.ts";
import { type Engine, type EngineEvent, PROJECT_LABEL } from "./engine.ts";
import { execIn } from "./exec.ts";
import { unframeLogs } from "./frames.ts";
import {
  type RawImage,
  type RawInfo,
  type RawInspected,
  type RawListed,
  type RawVolume,
  text,
  toContainer,
  toDetails,
  toEvent,
  toImage,
  toPastEvent,
  toVariants,
  toVolume,
  usesContainerd,
} from "./replies.ts";
import { type EngineRequest, EngineSocket, imagePath } from "./socket.ts";
import { readUsage } from "./usage.ts";

/** Stopping waits for the container's own grace period. */
const CHANGE_TIMEOUT_MS = 600_000;
const REMEMBERED_EVENTS = 256;
const MAX_EVENT_LENGTH = 2 ** 21;
/** Health checks run as execs, whose events would wake a follower several times a second. */
const LIFECYCLE = ["create", "start", "die", "stop", "destroy", "pause", "unpause", "oom", "health_status"];

const part = encodeURIComponent;
const ofProject = (project: string | undefined): string[] => [project ? `${PROJECT_LABEL}=${project}` : PROJECT_LABEL];

export function dockerEngine(env: NodeJS.ProcessEnv = process.env): Engine {
  const socket = new EngineSocket(env);
  const post = async (path: string, request: EngineRequest = {}): Promise<void> => {
    await socket.bytes(path, { method: "POST", timeoutMs: CHANGE_TIMEOUT_MS, ...request });
  };
  const remove = async (path: string, absent: number[], query = {}): Promise<boolean> =>
    (await socket.bytes(path, { method: "DELETE", timeoutMs: CHANGE_TIMEOUT_MS, absent, query })) !== undefined;
  /** The engine writes an empty list as `null` at times. */
  const list = async <Raw, T>(path: string, request: EngineRequest, translate: (raw: Raw[]) => T[]): Promise<T[]> =>
    (await socket.json(path, request, (raw: Raw[] | null) => translate(raw ?? []))) ?? [];
  /** The engine's own look-up takes the start of an id too, so `db` could find any network. Compose does not. */
  const networkIds = (name: string): Promise<string[]> =>
    list("/networks", {}, (networks: { Id: string; Name: string }[]) =>
      networks.filter(({ Id, Name }) => Name === name || Id === name).map(({ Id }) => part(text(Id))),
    );
  const volume = <T>(name: string, translate: (raw: RawVolume) => T): Promise<T | undefined> =>
    socket.json(`/volumes/${part(name)}`, { absent: [404] }, translate);

  return {
    async info() {
      const translate = ({ ServerVersion, DockerRootDir, DriverStatus, Containerd, SecurityOptions }: RawInfo) => ({
        version: text(ServerVersion ?? ""),
        dataRoot: text(DockerRootDir ?? "/"),
        isContainerd: usesContainerd({ DriverStatus }),
        address: text(Containerd?.Address ?? ""),
        remaps: JSON.stringify(SecurityOptions ?? "").includes("name=userns"),
      });
      const info = (await socket.json("/info", { newest: true }, translate)) ?? translate({});
      const { version, dataRoot, isContainerd, address, remaps } = info;
      // The engine names its data root after these ids.
      const [, uid, gid] = (remaps && /\/(\d+)\.(\d+)$/.exec(dataRoot)) || [];
      return {
        version,
        storageRoots: [dataRoot, ...(isContainerd ? [await containerdRoot(dataRoot, address)] : [])],
        ...(uid && gid && { remappedRoot: [Number(uid), Number(gid)] as const }),
      };
    },
    async containers(project) {
      const query = { all: 1, filters: { label: ofProject(project) } };
      const containers = await list("/containers/json", { query }, (listed: RawListed[]) => listed.map(toContainer));
      return containers.sort((a, b) => (a.name < b.name ? -1 : 1));
    },
    inspect: (id) => socket.json(`/containers/${part(id)}/json`, { absent: [404] }, toDetails),
    async settings(id) {
      const request = { absent: [404] };
      const found = await socket.json(
        `/containers/${part(id)}/json`,
        request,
        (raw: ContainerSettings & RawInspected) => ({
          raw,
          image: `${imagePath(raw.Image)}/json`,
        }),
      );
      if (!found) return undefined;
      const config = await socket.json(found.image, request, (image: RawImage) => image.Config);
      return { ...found.raw, ImageConfig: config ?? {} };
    },
    async logs(id, lines) {
      const query = { stdout: 1, stderr: 1, tail: lines };
      // 501: its logging driver keeps nothing to read back.
      const bytes = await socket.bytes(`/containers/${part(id)}/logs`, { query, absent: [404, 409, 501] });
      return bytes ? unframeLogs(bytes) : "";
    },
    streams: async () => (await import("./streams.ts")).streamsOf(socket),
    detached: async () => (await import("./detached.ts")).detachedOf(socket),
    addedPaths(id) {
      const request = { absent: [404], timeoutMs: CHANGE_TIMEOUT_MS };
      return list(`/containers/${part(id)}/changes`, request, (changes: { Path: string; Kind: number }[]) =>
        changes.filter(({ Kind }) => Kind === 1).map(({ Path }) => text(Path)),
      );
    },
    async events(project, signal) {
      const filters = { type: ["container"], event: LIFECYCLE, label: ofProject(project) };
      return readEvents(await socket.stream("/events", { query: { filters } }, signal));
    },
    startedAtMs: () => startOf(socket),
    async history() {
      const startedAtMs = await startOf(socket);
      // Without an end, the engine would go on to send what happens next.
      const query = { since: 0, until: (Date.now() / 1000).toFixed(3) };
      const lines = String(await socket.bytes("/events", { query })).split("\n");
      const events = socket.understood("/events", () =>
        lines.filter(Boolean).map((line) => toPastEvent(JSON.parse(line))),
      );
      // Events that came while it was being asked have pushed older ones out, and are not in the answer.
      return { startedAtMs, events, whole: events.length < REMEMBERED_EVENTS / 2 };
    },
    exec: (id, request, signal) => execIn(socket, id, request, signal),
    httpStatus: async (id, question) => (await import("./http-status.ts")).httpStatus(socket, id, question),
    control: (id, action) => post(`/containers/${part(id)}/${action}`, { absent: action === "stop" ? [404] : [] }),
    rename: (id, name) => post(`/containers/${part(id)}/rename`, { query: { name } }),
    setRestartPolicy(id, policy) {
      const [name, retries = "0"] = policy.split(":");
      return post(`/containers/${part(id)}/update`, {
        json: { RestartPolicy: { Name: name, MaximumRetryCount: Number(retries) } },
      });
    },
    removeContainer: async (id) => void (await remove(`/containers/${part(id)}`, [404], { force: 1 })),
    image: (reference) => socket.json(`${imagePath(reference)}/json`, { absent: [400, 404] }, toImage),
    async imageVariants(reference) {
      const request = { newest: true, query: { manifests: 1 }, absent: [400, 404] };
      return (await socket.json(`${imagePath(reference)}/json`, request, toVariants)) ?? [];
    },
    async registryDigest(reference, { login, timeoutMs, signal }) {
      // The engine wants the URL alphabet, with its padding.
      const auth = Buffer.from(JSON.stringify(login ?? {}))
        .toString("base64")
        .replaceAll("+", "-")
        .replaceAll("/", "_");
      const request = { headers: { "x-registry-auth": auth }, timeoutMs, signal };
      const read = ({ Descriptor }: { Descriptor: { digest: string } }): string => text(Descriptor.digest);
      try {
        return { digest: (await socket.json(`${imagePath(reference, "distribution")}/json`, request, read)) ?? "" };
      } catch (error) {
        signal.throwIfAborted();
        const { code, message } = toFailure(error);
        if (code !== "ENGINE_UNAVAILABLE") throw error;
        return { reason: message.replace(/^The Docker engine (answered \d+|at .*? failed): |\.$/g, "") };
      }
    },
    images(pattern) {
      const query = { filters: { reference: [pattern] } };
      return list("/images/json", { query }, (listed: RawImage[]) => listed.map(toImage));
    },
    imageFiles: async (id, paths) => (await import("./image-files.ts")).readImageFiles(socket, id, paths),
    imageStore: async () => (await import("./image-store.ts")).imageStoreOf(socket),
    tagImage(id, reference) {
      const colon = reference.lastIndexOf(":");
      const tagged = colon > reference.lastIndexOf("/");
      const [repo, tag] = tagged ? [reference.slice(0, colon), reference.slice(colon + 1)] : [reference, "latest"];
      return post(`${imagePath(id)}/tag`, { query: { repo, tag } });
    },
    removeImage: (reference) => remove(imagePath(reference), [404, 409]),
    exists: async (kind, name) =>
      kind === "network" ? (await networkIds(name)).length > 0 : (await volume(name, () => true)) !== undefined,
    async networkUsers(name) {
      const query = { all: 1, filters: { network: [name] } };
      return list("/containers/json", { query }, (listed: RawListed[]) =>
        listed.filter((raw) => Object.hasOwn(raw.NetworkSettings?.Networks ?? {}, name)).map(toContainer),
      );
    },
    network: async (name) => (await import("./traffic/networks.ts")).inspectNetwork(socket, name),
    startPlaceholder: async (wanted) => (await import("./traffic/networks.ts")).startPlaceholder(socket, wanted),
    connectPlaceholder: async (...args) => (await import("./traffic/networks.ts")).connectPlaceholder(socket, ...args),
    disconnectPlaceholder: async (...args) =>
      (await import("./traffic/networks.ts")).disconnectPlaceholder(socket, ...args),
    traffic: async (helper) => (await import("./traffic/through-helper.ts")).trafficThrough(socket, helper),
    memoryBytes: async (id) => (await readUsage(socket, id))?.privateBytes ?? 0,
    async removeNetwork(name) {
      for (const id of await networkIds(name)) await remove(`/networks/${id}`, [404]);
    },
    volume: (name) => volume(name, toVolume),
    volumeDefinition: (name) => volume(name, (raw) => ({ driver: text(raw.Driver), driver_opts: raw.Options ?? {} })),
    createVolume: (name, { driver, options, labels }) =>
      post("/volumes/create", { json: { Name: name, Driver: driver, DriverOpts: options, Labels: labels } }),
    copies: async () => ({
      ...(await import("./copies/through-helper.ts")).copiesThrough(socket),
      ...(await import("./copies/transfer.ts")).transfersThrough(socket),
    }),
    async projectVolumes(project) {
      const query = { filters: { label: ofProject(project) } };
      const names = await socket.json("/volumes", { query }, ({ Volumes }: { Volumes: { Name: string }[] | null }) =>
        (Volumes ?? []).map(({ Name }) => text(Name)),
      );
      return names ?? [];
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
      if (partial.length > MAX_EVENT_LENGTH) return;
    }
  } catch {
    // However the stream breaks, the follower must look at the engine afresh; that call names the cause.
  }
}

/** The engine tells nowhere when it started, but it makes this network anew each time. */
async function startOf(socket: EngineSocket): Promise<number | null> {
  const created = ({ Created }: { Created: string }): number | undefined => Date.parse(Created) || undefined;
  return (await socket.json("/networks/bridge", { absent: [404] }, created)) ?? null;
}
