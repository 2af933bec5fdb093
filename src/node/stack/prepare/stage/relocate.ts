import { isAbsolute, join, relative } from "node:path";
import { isPrivate, usualMode } from "../../../../bundle/modes.ts";
import { isWithin } from "../../../../bundle/paths.ts";
import { hashJson } from "../../../../core/canonical-json.ts";
import { accessOfGrant } from "../owners/access.ts";
import type { ContainerUser } from "../owners/users.ts";
import {
  type ComposeFileSource,
  type ComposeGrant,
  type ComposeModel,
  type ComposeMount,
  type ComposeService,
  mapValues,
  seccompProfile,
} from "../render/compose-model.ts";
import type { MountPlan, MountPoint } from "./mount-plan.ts";

/** Compose recreates a container when its definition changes. This label puts the content of its files into that. */
export const CONTENT_LABEL = "dev.tugd.content";
const DEFAULT_FOLDER = { configs: "/", secrets: "/run/secrets" } as const;

type Section = keyof typeof DEFAULT_FOLDER;

export interface DataRoot {
  readonly path: string;
  readonly folder: boolean;
  readonly service: string;
  /** A mount, and not the file of a config, secret or seccomp profile. */
  readonly isBind: boolean;
  readonly writes: boolean;
}

const AS_FILE = { folder: false, isBind: false, writes: false };

/** The sources in a model that may point into the bundle, and whether a container can write there. */
export function mountSources(model: ComposeModel): { source: string; writable: boolean }[] {
  const binds = Object.values(model.services).flatMap(({ volumes = [] }) =>
    volumes.filter(({ type }) => type === "bind"),
  );
  const files = [...Object.values(model.configs ?? {}), ...Object.values(model.secrets ?? {})];
  const profiles = Object.values(model.services).flatMap(({ security_opt = [] }) => security_opt.map(seccompProfile));
  return [
    ...profiles.map((source) => ({ source, writable: false })),
    ...binds.map(({ source, read_only }) => ({ source, writable: !read_only })),
    ...files.map(({ file }) => ({ source: file, writable: false })),
    ...Object.values(model.volumes ?? {}).map((volume) => ({ source: volume?.driver_opts?.device, writable: true })),
  ].filter((entry): entry is { source: string; writable: boolean } => typeof entry.source === "string");
}

/**
 * Points every path into the bundle at where it lives on this node. Read-only paths depend on their content and
 * written ones never move, so Compose recreates exactly the services that a change affects.
 */
export class Relocation {
  readonly model: ComposeModel;
  /** The bundle paths that are mounted from the stack's data. */
  readonly dataRoots: DataRoot[] = [];
  readonly #original: ComposeModel;
  readonly #plan: MountPlan;
  readonly #bundlePaths: ReadonlyMap<string, string>;
  readonly #userOf: (service: string) => ContainerUser;
  readonly #sources: Record<Section, Record<string, ComposeFileSource>> = { configs: {}, secrets: {} };

  /** `bundlePaths` has the bundle path for each source in the model that is not a path on the host. */
  constructor(
    original: ComposeModel,
    plan: MountPlan,
    bundlePaths: ReadonlyMap<string, string>,
    userOf: (service: string) => ContainerUser,
  ) {
    this.#userOf = userOf;
    this.#original = original;
    this.#plan = plan;
    this.#bundlePaths = bundlePaths;
    const services = mapValues(original.services, (service, name) => this.#service(service, name));
    const volumes = mapValues(original.volumes ?? {}, (volume) => {
      const path = bundlePaths.get(volume?.driver_opts?.device ?? "");
      return path === undefined
        ? volume
        : {
            ...volume,
            driver_opts: {
              ...volume.driver_opts,
              device: this.#move(path, "", { folder: plan.isFolder(path), isBind: true, writes: true }),
            },
          };
    });
    this.model = { ...original, services, volumes, ...this.#sources };
  }

  #service(service: ComposeService, name: string): ComposeService {
    const content: unknown[] = [];
    const [configs, secrets] = (["configs", "secrets"] as const).map((section) =>
      service[section]?.map((grant) => this.#grant(section, grant, name, content)),
    );
    const volumes = service.volumes && this.#volumes({ ...service, configs, secrets }, name);
    for (const { type, source = "", target } of service.volumes ?? []) {
      const device = this.#original.volumes?.[source]?.driver_opts?.device;
      content.push(...this.#seeded(type === "bind" ? source : device, target));
    }
    const labels =
      content.length > 0 ? { ...service.labels, [CONTENT_LABEL]: hashJson(content).slice(0, 32) } : service.labels;
    return {
      ...service,
      configs,
      secrets,
      volumes,
      labels,
      security_opt: service.security_opt?.map((option) => this.#seccomp(option, name)),
    };
  }

  /** Inline content becomes a file too: Compose copies it in after creating a container, and a crash can come between. */
  #grant(section: Section, grant: ComposeGrant, service: string, content: unknown[]): ComposeGrant {
    const { content: text, ...source } = this.#original[section]?.[grant.source] ?? {};
    const path = this.#bundlePaths.get(source.file ?? "");
    const { mode, uid, gid, ...rest } = grant;
    const asks = mode !== undefined || Boolean(uid || gid);
    const user = (): ContainerUser => this.#userOf(service);
    const under = (key: string, file: string): ComposeGrant => {
      this.#sources[section][key] = { file };
      content.push(file);
      return { ...rest, source: key, target: targetOf(section, grant) };
    };
    if (path === undefined && !source.file && !source.external) {
      const access = accessOfGrant(grant, { mode: 0o444 }, user);
      const file = this.#plan.text(grant.source, { text: text ?? "", ...access });
      // With a private mode and no owner, the file depends on the service's user.
      const marks = uid || gid || !isPrivate(access.mode) ? [mode, uid, gid] : [file];
      return under(asks ? `${grant.source}-${hashJson(marks).slice(0, 8)}` : grant.source, file);
    }
    // Compose would pass over what the service asks for, and mount the file as it is.
    const packed = path === undefined || !asks ? undefined : this.#plan.file(path);
    if (packed) {
      const { permissions = { mode: usualMode(packed) }, ...plain } = packed;
      const file = this.#plan.tree(packed.path, [{ ...plain, access: accessOfGrant(grant, permissions, user) }]);
      return under(`${grant.source}-${hashJson(file).slice(0, 8)}`, file);
    }
    const file = path === undefined ? source.file : this.#move(path, service, AS_FILE);
    if (file && path !== undefined && !this.#plan.isData(path) && this.#plan.hasPermissions(path)) {
      return under(`${grant.source}-${hashJson(file).slice(0, 8)}`, file);
    }
    this.#sources[section][grant.source] = { ...source, file };
    content.push(file, ...this.#seeded(source.file));
    return grant;
  }

  #volumes(service: ComposeService, name: string): ComposeMount[] {
    const plan = this.#plan;
    const mounts = (service.volumes ?? []).map((volume) => ({
      volume,
      path: volume.type === "bind" ? this.#bundlePaths.get(volume.source ?? "") : undefined,
    }));
    for (const { volume, path } of mounts) {
      for (const written of path === undefined ? [] : plan.keptApart(path)) {
        const target = join(volume.target, relative(`/${path}`, `/${written}`));
        if (!mounts.some((other) => other.volume.target === target))
          mounts.push({ volume: { ...volume, target }, path: written });
      }
    }
    const targets: MountPoint[] = [
      ...mounts.map(({ volume, path }) => ({
        path: volume.target,
        folder: path === undefined || plan.isFolder(path, volume.target),
      })),
      ...(service.tmpfs ?? []).map((entry) => ({ path: entry.split(":")[0] ?? "", folder: true })),
      ...(["configs", "secrets"] as const).flatMap((section) =>
        (service[section] ?? []).map((grant) => ({ path: targetOf(section, grant), folder: false })),
      ),
    ];
    return mounts.map(({ volume, path }) => {
      if (path === undefined) return volume;
      const inner = targets.filter((other) => other.path !== volume.target && isWithin(other.path, volume.target));
      const source = this.#move(
        path,
        name,
        { folder: plan.isFolder(path, volume.target), isBind: true, writes: !volume.read_only },
        inner.map((other) => ({ ...other, path: relative(volume.target, other.path) })),
      );
      return plan.isData(path) ? { ...volume, source } : { ...volume, source, read_only: true };
    });
  }

  #seccomp(option: string, service: string): string {
    const path = this.#bundlePaths.get(seccompProfile(option) ?? "");
    return path === undefined ? option : `seccomp=${this.#move(path, service, AS_FILE)}`;
  }

  /** `use.folder` is what to expect of a path that the bundle does not have. */
  #move(path: string, service: string, use: Omit<DataRoot, "path" | "service">, points: MountPoint[] = []): string {
    const plan = this.#plan;
    if (plan.isData(path))
      this.dataRoots.push({ ...use, path, folder: plan.has(path) ? plan.isFolder(path) : use.folder, service });
    return plan.source(path, () => this.#userOf(service), points);
  }

  /** The bundle's files that reach a container through the stack's data. */
  #seeded(source: string | undefined, target?: string): unknown[] {
    const plan = this.#plan;
    const path = this.#bundlePaths.get(source ?? "");
    if (path === undefined || !plan.isData(path)) return [];
    // A container that got a folder there would keep it.
    if (!plan.has(path))
      return target && !plan.isFolder(path, target) ? [{ path: plan.keyOf(path), kind: "file" }] : [];
    return plan
      .filesBeneath(path)
      .filter(({ kind }) => kind !== "folder")
      .map((file) => ({ ...file, path: plan.keyOf(file.path) }));
  }
}

function targetOf(section: Section, { source, target = source }: ComposeGrant): string {
  return isAbsolute(target) ? target : join(DEFAULT_FOLDER[section], target);
}
