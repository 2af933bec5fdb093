import { isAbsolute, join, relative } from "node:path";
import { hashJson } from "../../core/canonical-json.ts";
import type { DataMount } from "../../state/journal.ts";
import { isWithin } from "../../state/paths.ts";
import type { ComposeModel, ComposeService } from "../render/compose-model.ts";
import type { MountPlan, MountPoint } from "./mount-plan.ts";

/** Compose recreates a container when its definition changes. This label puts the content of its files into that. */
const CONTENT_LABEL = "dev.tugd.content";

type Volume = NonNullable<ComposeService["volumes"]>[number];

export interface Relocation {
  readonly plan: MountPlan;
  /** The bundle path that a source in Compose's model stands for; `undefined` for a path on the host. */
  readonly bundlePath: (source: string | undefined) => string | undefined;
  /** Something that changes whenever this variable's value does. */
  readonly valueOf: (variable: string) => string;
}

export interface Relocated {
  readonly model: ComposeModel;
  /** Every writable mount. */
  readonly mounts: DataMount[];
  /** The bundle paths that are mounted from the stack's data, and by which service. */
  readonly dataRoots: { path: string; folder: boolean; service: string | undefined }[];
}

/** The sources in a model that may point into the bundle, and whether a container can write there. */
export function mountSources(model: ComposeModel): { source: string; writable: boolean }[] {
  const binds = Object.values(model.services).flatMap(({ volumes = [] }) => volumes.filter(({ type }) => type === "bind"));
  const files = [...Object.values(model.configs ?? {}), ...Object.values(model.secrets ?? {})];
  return [
    ...binds.map(({ source, read_only }) => ({ source, writable: !read_only })),
    ...files.map(({ file }) => ({ source: file, writable: false })),
    ...Object.values(model.volumes ?? {}).map((volume) => ({ source: volume?.driver_opts?.device, writable: true })),
  ].filter((entry): entry is { source: string; writable: boolean } => typeof entry.source === "string");
}

/**
 * Points every path into the bundle at where it lives on this node. Read-only paths depend on their content and
 * written ones never move, so Compose recreates exactly the services that a change affects.
 */
export function relocate(original: ComposeModel, how: Relocation): Relocated {
  const result: Relocated = { model: structuredClone(original), mounts: [], dataRoots: [] };
  const { model } = result;
  const move = (path: string, user: { service?: string; folder?: boolean } = {}, points?: MountPoint[]): string => {
    const folder = how.plan.has(path) ? how.plan.isFolder(path) : (user.folder ?? true);
    if (how.plan.isData(path)) result.dataRoots.push({ path, folder, service: user.service });
    return how.plan.source(path, points);
  };
  for (const [name, service] of Object.entries(model.services)) {
    const content = contentOf(service, original, how);
    if (content.length > 0) service.labels = { ...service.labels, [CONTENT_LABEL]: hashJson(content).slice(0, 32) };
    relocateVolumes(service, how, (path, points) => move(path, { service: name }, points));
    relocateSeccomp(service, how.plan);
    result.mounts.push(...writableMounts(name, service, model));
  }
  for (const entry of [...Object.values(model.configs ?? {}), ...Object.values(model.secrets ?? {})]) {
    const path = how.bundlePath(entry.file);
    if (path !== undefined) entry.file = move(path, { folder: false });
  }
  for (const options of Object.values(model.volumes ?? {}).map((volume) => volume?.driver_opts)) {
    const path = how.bundlePath(options?.device?.toString());
    if (options && path !== undefined) options.device = move(path);
  }
  return result;
}

function relocateVolumes(service: ComposeService, how: Relocation, move: (path: string, points?: MountPoint[]) => string): void {
  if (!service.volumes) return;
  const { plan } = how;
  const pathOf = (volume: Volume): string | undefined => (volume.type === "bind" ? how.bundlePath(volume.source) : undefined);
  const volumes = service.volumes.map((volume) => ({ volume, path: pathOf(volume) }));
  for (const { volume, path } of [...volumes]) {
    for (const written of path === undefined || plan.isData(path) ? [] : plan.writtenBeneath(path)) {
      const target = join(volume.target, relative(`/${path}`, `/${written}`));
      if (!volumes.some((other) => other.volume.target === target)) volumes.push({ volume: { ...volume, target }, path: written });
    }
  }
  const targets: MountPoint[] = [
    ...volumes.map(({ volume, path }) => ({ path: volume.target, folder: path === undefined || plan.isFolder(path) })),
    ...[service.tmpfs ?? []].flat().map((entry) => ({ path: entry.split(":")[0] ?? "", folder: true })),
    ...[...(service.configs ?? []), ...(service.secrets ?? [])].map(({ target = "" }) => ({ path: target, folder: false })),
  ];
  service.volumes = volumes.map(({ volume, path }) => {
    if (path === undefined) return volume;
    const inner = targets.filter((other) => other.path !== volume.target && isWithin(other.path, volume.target));
    const source = move(path, inner.map(({ path: target, folder }) => ({ path: relative(volume.target, target), folder })));
    return plan.isData(path) ? { ...volume, source } : { ...volume, source, read_only: true };
  });
}

/** Compose opens a seccomp profile only when it starts the container, and relative to the project. */
function relocateSeccomp(service: ComposeService, plan: MountPlan): void {
  service.security_opt &&= service.security_opt.map((option) => {
    const profile = /^seccomp[:=](.+)$/.exec(option)?.[1];
    return profile && !isAbsolute(profile) && plan.has(join(profile)) ? `seccomp=${plan.source(join(profile))}` : option;
  });
}

/** What reaches a container without showing in its definition. */
function contentOf(service: ComposeService, model: ComposeModel, how: Relocation): unknown[] {
  const { plan, bundlePath } = how;
  const filesAt = (source: string | undefined): unknown[] => {
    const path = bundlePath(source);
    if (path === undefined) return [];
    return plan.isData(path) ? plan.filesBeneath(path).filter(({ kind }) => kind !== "folder") : [plan.source(path)];
  };
  const attached = [
    ...(service.configs ?? []).map(({ source }) => model.configs?.[source]),
    ...(service.secrets ?? []).map(({ source }) => model.secrets?.[source]),
  ].flatMap((entry) => (entry?.environment ? [how.valueOf(entry.environment)] : entry?.file ? filesAt(entry.file) : [entry?.content ?? ""]));
  const seeded = (service.volumes ?? []).flatMap(({ type, source = "" }) => {
    const place = type === "bind" ? source : model.volumes?.[source]?.driver_opts?.device?.toString();
    const path = bundlePath(place);
    return path !== undefined && plan.isData(path) ? filesAt(place) : [];
  });
  return [...attached, ...seeded];
}

function writableMounts(service: string, { volumes = [] }: ComposeService, model: ComposeModel): DataMount[] {
  return volumes
    .filter(({ type, read_only }) => !read_only && (type === "bind" || type === "volume"))
    .map(({ type, source = "", target }): DataMount => {
      if (type === "bind") return { service, target, kind: "folder", source };
      return { service, target, kind: source ? "volume" : "anonymous", source: model.volumes?.[source]?.name ?? source };
    });
}
