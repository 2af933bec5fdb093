import { Failure } from "../../../src/core/failure.ts";
import {
  type ContainerDetails,
  type Engine,
  type EngineEvent,
  PROJECT_LABEL,
  SERVICE_LABEL,
} from "../../../src/platform/engine/engine.ts";
import { never, type Process, wallMs } from "../kernel/process.ts";
import type { Computer } from "./computer.ts";
import { copiesOf } from "./copies.ts";
import { type Box, DATA_ROOT, type Dockerd, HELPER_IMAGE, REMEMBERED_EVENTS, volumePath } from "./dockerd.ts";
import { registryIn } from "./registry.ts";
import { trafficOf } from "./traffic.ts";

const READ_MS = 5;
const CHANGE_MS = 200;

/** Spelt out, because V8 makes and reads objects of one shape many times faster. */
function detailsOf(box: Box, upAtLeastMs?: number): ContainerDetails {
  const { id, name, project, service, oneOff, image, imageId, state, health, exitCode, labels, mounts } = box;
  const { startedAtMs, finishedAtMs, restartCount, restartPolicy, oomKilled, joined, complaint, check, exposes } = box;
  const { claims, holds, pid, attachments, bindings, udpBindings, exposed } = box;
  // biome-ignore format: one name a line would hide the rest
  return {
    id, name, project, service, oneOff, image, imageId, state, health, exitCode, upAtLeastMs, labels, mounts,
    startedAtMs, finishedAtMs, restartCount, restartPolicy, oomKilled, joined, complaint, check, exposes,
    claims, holds, pid, attachments, bindings, udpBindings, exposed,
  };
}

/** One process's line to the simulated engine. */
export function engineOf(process: Process, dockerd: Dockerd): Engine {
  const ask = <T>(effect: () => T, usualMs = READ_MS) =>
    process.soon(usualMs, () => {
      if (!dockerd.up) throw new Failure("DOCKER_MISSING", "No Docker engine listens.");
      try {
        return effect();
      } catch (error) {
        throw new Failure("ENGINE_UNAVAILABLE", `The engine refused: ${error.message}.`);
      }
    });
  const change = (id: string, effect: (box: Box) => void) =>
    ask(() => {
      const box = dockerd.boxes.get(id);
      if (!box) throw new Error(`No such container: ${id}`);
      effect(box);
    }, CHANGE_MS);
  const imageOf = (id: string) => ({
    id,
    tags: [...(dockerd.images.get(id) ?? [])].filter((name) => !name.includes("@")).sort(),
    digests: [...(dockerd.images.get(id) ?? [])].filter((name) => name.includes("@")),
    user: "",
    volumes: [],
    platform: "linux/amd64",
  });
  const listed = (box: Box) => {
    const upAtLeastMs = box.state === "running" ? Math.max(0, wallMs(dockerd.machine) - box.startedAtMs - 1000) : 0;
    return detailsOf(box, upAtLeastMs);
  };
  const notSimulated = () => Promise.reject(new Error("Adoption and networks are not simulated"));

  return {
    info: () => ask(() => ({ version: "20.10.24", storageRoots: [DATA_ROOT] })),
    containers: (project) => ask(() => dockerd.of(project).map(listed)),
    inspect: (id) => ask(() => (dockerd.boxes.has(id) ? detailsOf(dockerd.boxes.get(id)) : undefined)),
    settings: notSimulated,
    logs: (id, lines) => ask(() => (dockerd.boxes.get(id)?.output.match(/.*\n/g) ?? []).slice(-lines).join("")),
    streams: async () => ({ async *logs() {} }),
    addedPaths: () => ask(() => []),
    events: (project, signal) => ask(() => follow(process, dockerd, project, signal)),
    startedAtMs: () => ask(() => dockerd.startedAtMs),
    history: () =>
      ask(() => {
        const { startedAtMs, past } = dockerd;
        return { startedAtMs, events: past, whole: past.length < REMEMBERED_EVENTS };
      }),
    exec: (id, { command }) =>
      ask(() => {
        const box = dockerd.boxes.get(id);
        if (box?.state !== "running") return { exitCode: null, output: "" };
        const isCheck = command.join() === box.check?.command.join();
        return { exitCode: (isCheck ? dockerd.passes(box) : command.at(-1) !== "false") ? 0 : 1, output: "" };
      }, CHANGE_MS),
    detached: async () => ({
      createInPlaceOf: (id, { name, labels }, command) =>
        ask(() => {
          const pattern = dockerd.boxes.get(id);
          dockerd.remove(pattern);
          const own = { name, labels, service: labels[SERVICE_LABEL], script: command.at(-1) ?? pattern.script };
          return dockerd.create({ ...pattern, ...own, restartPolicy: "no", check: undefined }).id;
        }, CHANGE_MS),
      start: (id) => change(id, (box) => dockerd.start(box)).then(() => undefined),
      remove: (id) => ask(() => void (dockerd.boxes.has(id) && dockerd.remove(dockerd.boxes.get(id)))),
    }),
    httpStatus: (id, { port }) => ask(() => dockerd.httpStatus(dockerd.boxes.get(id), port)),
    control: (id, action) =>
      change(id, (box) => {
        if (action !== "unpause") dockerd.stop(box);
        if (action === "restart") dockerd.start(box);
      }),
    rename: (id, name) => change(id, (box) => dockerd.rename(box, name)),
    setRestartPolicy: (id, restartPolicy) => change(id, (box) => Object.assign(box, { restartPolicy })),
    removeContainer: (id) => ask(() => void (dockerd.boxes.has(id) && dockerd.remove(dockerd.boxes.get(id)))),
    image: (reference) => ask(() => (dockerd.imageId(reference) ? imageOf(dockerd.imageId(reference)) : undefined)),
    imageVariants: () => ask(() => []),
    registryDigest: (reference) =>
      ask(() => {
        try {
          return { digest: registryIn(process.world).serve(reference, dockerd.machine as Computer).digest };
        } catch (error) {
          return { reason: error.message };
        }
      }),
    images: (pattern) =>
      ask(() =>
        [...dockerd.images.keys()]
          .map(imageOf)
          .filter(({ tags }) => tags.some((tag) => tag.startsWith(pattern.replace(/\*$/, "")))),
      ),
    imageFiles: (_, paths) => ask(() => paths.map(() => "")),
    tagImage: (id, reference) =>
      ask(() => {
        if (!dockerd.imageId(id)) throw new Error(`No such image: ${id}`);
        dockerd.tag(dockerd.imageId(id), reference);
      }),
    removeImage: (reference) => ask(() => removeImage(dockerd, reference)),
    exists: (kind, name) => ask(() => dockerd[`${kind}s`].has(name)),
    network: (name) =>
      ask(() => {
        const members = dockerd.wires.running.map(({ id, attachments }) => ({
          id,
          addresses: attachments[0].addresses,
        }));
        return {
          name,
          driver: "bridge",
          project: dockerd.networks.get(name),
          subnets: ["172.18.0.0/16"],
          members,
          free: [dockerd.wires.free],
        };
      }),
    startPlaceholder: ({ name = `filler-${dockerd.wires.free[0]}`, labels, networks }) =>
      ask(() => {
        const box = dockerd.create({
          name,
          labels,
          project: labels[PROJECT_LABEL],
          service: labels[SERVICE_LABEL] ?? "",
          image: HELPER_IMAGE,
          script: "sleep infinity",
          restartPolicy: "no",
          environment: {},
          mounts: [],
          attachments: networks.map((one) => ({ ...one, addresses: [] })),
        });
        dockerd.start(box);
        return box.id;
      }, CHANGE_MS),
    connectPlaceholder: (id, networks) =>
      ask(() => {
        const box = dockerd.boxes.get(id);
        if (box?.state !== "running") return;
        box.attachments = networks.map((one) => ({ ...one, addresses: [] }));
        dockerd.wires.plug(box);
      }, CHANGE_MS),
    disconnectPlaceholder: (id) =>
      ask(() => void Object.assign(dockerd.boxes.get(id) ?? {}, { attachments: [] }), CHANGE_MS),
    traffic: async (helper) => trafficOf(dockerd, helper, (effect) => ask(effect, 50)),
    memoryBytes: () => ask(() => 50 * 2 ** 20),
    networkUsers: notSimulated,
    removeNetwork: notSimulated,
    volumeDefinition: notSimulated,
    volume: (name) =>
      ask(() => {
        if (!dockerd.volumes.has(name)) return undefined;
        const path = volumePath(name);
        const createdAt = String(dockerd.files.find(path)?.bornMs);
        return { store: "engine", path, createdAt, project: dockerd.volumes.get(name) ?? "" } as const;
      }),
    createVolume: (name, { labels }) => ask(() => dockerd.makeVolume(name, labels[PROJECT_LABEL])),
    imageStore: () => Promise.reject(new Error("No story ships images.")),
    copies: async () => copiesOf(process, dockerd),
    projectVolumes: (project) => ask(() => [...dockerd.volumes].flatMap(([name, of]) => (of === project ? name : []))),
    removeVolume: (name) => ask(() => dockerd.removeVolume(name)),
    close: async () => {},
  };
}

function removeImage(dockerd: Dockerd, reference: string) {
  const id = dockerd.imageId(reference);
  const tags = id && dockerd.images.get(id);
  if (!tags) return false;
  if (tags.size > 1) return tags.delete(reference);
  return !dockerd.of(undefined).some(({ imageId }) => imageId === id) && dockerd.images.delete(id);
}

function follow(process: Process, dockerd: Dockerd, project: string | undefined, signal: AbortSignal) {
  const queue: (EngineEvent | undefined)[] = [];
  let wake = () => {};
  const hear = (event?: EngineEvent) => {
    if (!event) dockerd.listeners.delete(hear);
    else if (event.project !== (project ?? event.project)) return;
    queue.push(event);
    wake();
  };
  dockerd.listeners.add(hear);
  process.onExit(() => dockerd.listeners.delete(hear));
  if (signal.aborted) hear();
  signal.addEventListener("abort", () => hear(), { once: true });
  return (async function* () {
    for (;;) {
      if (queue.length === 0) await new Promise<void>((resolve) => (wake = resolve));
      if (!process.alive) await never();
      const event = queue.shift();
      if (!event) return;
      yield event;
    }
  })();
}
