import { join, relative } from "node:path";
import { Modes } from "../../../../bundle/modes.ts";
import { isWithin } from "../../../../bundle/paths.ts";
import { bundlePathOf, dataKeyOf, envPathOf } from "../../../../bundle/stack-paths.ts";
import type { VerifiedBundle } from "../../../../bundle/types.ts";
import type { SecretValues } from "../../../../core/secret.ts";
import { adoptedRoot } from "../../data/adopted.ts";
import { dataPath } from "../../data/seeded.ts";
import type { Stack } from "../../stack.ts";
import type { DataMount } from "../../state/journal.ts";
import type { Release, Seeds } from "../../state/release-record.ts";
import { isCopiedForEach, planData, withSharedGroup } from "../owners/access.ts";
import { type ContainerUser, ROOT, type Users, usersOf } from "../owners/users.ts";
import type { ComposeModel } from "../render/compose-model.ts";
import { MountPlan } from "./mount-plan.ts";
import { type DataRoot, mountSources, Relocation } from "./relocate.ts";
import type { ServiceImages } from "./services.ts";

export interface Rendered {
  readonly bundle: VerifiedBundle;
  readonly vars: Readonly<Record<string, string>>;
  readonly secrets: SecretValues;
  readonly model: ComposeModel;
  readonly envText: string;
  readonly projectDir: string;
}

/** A release that is decided but not yet on disk. Its model still has the `build` sections, which point into `projectDir`. */
export interface Draft extends Rendered {
  readonly dataRoots: readonly DataRoot[];
  /** By data key, where the rest has the bundle's paths. */
  readonly seeds: Seeds;
  /** The model as Compose resolved it. */
  readonly resolved: ComposeModel;
  /** The services whose user decides who owns a file. Until `withOwners`, each counts as root. */
  readonly dependsOnUsers: ReadonlySet<string>;
  /** Every writable mount. */
  readonly mounts: readonly DataMount[];
  readonly plan: MountPlan;
  /** The secrets as Compose resolved them: a build runs before their files are in place. */
  readonly buildSecrets: ComposeModel["secrets"];
  readonly externals: Release["externals"];
}

/** As much of a stack as a draft depends on. */
type Place = Pick<Stack, "paths" | "journal"> & { readonly node: Pick<Stack["node"], "disk"> };

/** The draft with its files given to the containers' users, whom only the images can tell. */
export async function withOwners(stack: Stack, draft: Draft, images: ServiceImages): Promise<Draft> {
  if (draft.dependsOnUsers.size === 0) return draft;
  const users = await usersOf(stack.node, draft.resolved, images, draft.dependsOnUsers);
  return draftRelease(stack, { ...draft, model: draft.resolved }, users);
}

export async function draftRelease(stack: Place, rendered: Rendered, users?: Users): Promise<Draft> {
  const { bundle, model, envText } = rendered;
  const sources = mountSources(model);
  const bundlePaths = await resolveSources(
    stack,
    rendered,
    sources.map(({ source }) => source),
  );
  const dependsOnUsers = new Set<string>();
  const userOf = (service: string): ContainerUser => {
    dependsOnUsers.add(service);
    return users?.get(service) ?? ROOT;
  };
  const { manifest } = bundle;
  const keyOf = (path: string): string => dataKeyOf(manifest, path);
  const inBundle = (keys: readonly string[]): string[] => keys.map((key) => bundlePathOf(manifest, key));
  const modes = new Modes(manifest.modes);
  const isCopied = (path: string): boolean => {
    const file = bundle.files.find((each) => each.path === path && each.kind === "file");
    const mounters = Object.keys(model.services).filter((name) =>
      model.services[name]?.volumes?.some(({ source = "" }) => bundlePaths.get(source) === path),
    );
    return file !== undefined && isCopiedForEach(modes.of(file)?.mode, mounters.map(userOf));
  };
  const written = sources.flatMap(({ source, writable }) => (writable ? (bundlePaths.get(source) ?? []) : []));
  const plan = new MountPlan({
    files: bundle.files,
    modes,
    folder: manifest.folder,
    data: inBundle(manifest.data),
    envText,
    writable: [
      ...written.filter((path) => !isCopied(path)),
      ...inBundle([...manifest.data, ...Object.keys(stack.journal.adopted_data)]),
    ],
    filesDir: stack.paths.files,
    dataPath: (path) => dataPath(stack, keyOf(path)),
  });
  const { model: moved, dataRoots } = new Relocation(model, plan, bundlePaths, userOf);
  const { seeds, sharing } = planData(plan, dataRoots, userOf, (path) => adoptedRoot(stack, keyOf(path)) !== undefined);
  const keyed = <T extends { path: string }>(items: readonly T[]): T[] =>
    items.map((item) => ({ ...item, path: keyOf(item.path) }));
  return {
    ...rendered,
    model: withSharedGroup(moved, sharing),
    resolved: model,
    seeds: { roots: keyed(seeds.roots), files: keyed(seeds.files), access: keyed(seeds.access ?? []) },
    dependsOnUsers,
    dataRoots,
    mounts: writableMounts(moved),
    plan,
    buildSecrets: model.secrets,
    externals: externalsOf(model),
  };
}

export function writableMounts(model: ComposeModel): DataMount[] {
  return Object.entries(model.services).flatMap(([service, { volumes = [] }]) =>
    volumes
      .filter(({ type, read_only }) => !read_only && (type === "bind" || type === "volume"))
      .map(({ type, source = "", target }): DataMount => {
        if (type === "bind") return { service, target, kind: "folder", source };
        return {
          service,
          target,
          kind: source ? "volume" : "anonymous",
          source: model.volumes?.[source]?.name ?? source,
        };
      }),
  );
}

/** Follows the bundle's own links, so that two names for one folder are one piece of data. */
async function resolveSources(
  { node }: Place,
  { bundle, projectDir }: Rendered,
  sources: string[],
): Promise<Map<string, string>> {
  const root = (await node.disk.realPath(bundle.dir)) ?? bundle.dir;
  const resolved = new Map<string, string>();
  for (const source of sources.filter((path) => isWithin(path, projectDir))) {
    const path = relative(projectDir, source);
    const real = path === envPathOf(bundle.manifest) ? undefined : await node.disk.realPath(join(root, path));
    resolved.set(source, real && isWithin(real, root) ? relative(root, real) : path);
  }
  return resolved;
}

export function externalsOf(model: ComposeModel): Release["externals"] {
  return (["network", "volume"] as const).flatMap((kind) =>
    Object.entries(model[`${kind}s`] ?? {})
      .filter(([, entry]) => entry?.external)
      .map(([key, entry]) => ({ kind, name: entry?.name ?? key })),
  );
}
