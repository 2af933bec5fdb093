import { basename, dirname, join } from "node:path";
import { BUNDLE_FORMAT, manifestSchema, RENDERER } from "../../bundle/manifest.ts";
import { isWithin } from "../../bundle/paths.ts";
import { hashJson } from "../../core/canonical-json.ts";
import { shortSha } from "../../core/text.ts";
import { pinImages } from "../../node/stack/prepare/images/pins.ts";
import {
  type ComposeFileSource,
  type ComposeModel,
  mapValues,
  seccompProfile,
} from "../../node/stack/prepare/render/compose-model.ts";
import { renderEnv, withoutHostValues } from "../../node/stack/prepare/render/env-text.ts";
import { externalsOf } from "../../node/stack/prepare/stage/draft.ts";
import { MODEL } from "../../node/stack/prepare/stage/model-file.ts";
import { describeServices } from "../../node/stack/prepare/stage/services.ts";
import { writeRelease } from "../../node/stack/prepare/stage/store.ts";
import type { LockedStack } from "../../node/stack/stack.ts";
import { type Release, releaseDir } from "../../node/stack/state/release-record.ts";
import { writeStored } from "../../platform/stored-file.ts";
import { ADOPTED_SUFFIX } from "../../protocol/checkin.ts";
import { sourceVariables } from "./found-model.ts";
import { snapshotInputs } from "./host-paths.ts";
import type { AdoptionPlan } from "./plan.ts";

/** In an adopted release: the model under which Compose leaves the adopted containers alone. It holds secret values. */
export const FOUND_MODEL_FILE = "found.json";

/** Stores what runs as a release like any other, so that it can be watched, repaired and restored. */
export async function storeAdoptedRelease(stack: LockedStack, plan: AdoptionPlan): Promise<Release> {
  const { node, name, paths } = stack;
  const created_at = new Date(node.clock.now()).toISOString();
  // There is no bundle to hash, and a hash of the model would let anyone test guesses at its secrets.
  const sha = hashJson({ adopted: plan.containers.map(({ id }) => id), created_at });
  const copies = await snapshotInputs(stack, sha, plan.hostPaths);
  const valueFiles = await storeValues(stack, sha, plan);
  const profiles = await storeProfiles(stack, sha, plan);
  const model = restorableModel(plan, copies, valueFiles, profiles);
  const mounted = [
    ...copies.values(),
    ...valueFiles.values(),
    ...profiles.values(),
    ...plan.containers.flatMap(({ mounts }) => mounts.map(({ source }) => source)),
  ];
  const release: Release = {
    id: `${created_at.replace(/[-:]|\..*/g, "")}-${shortSha(sha)}${ADOPTED_SUFFIX}`,
    sha,
    created_at,
    manifest: manifestSchema.parse({ format: BUNDLE_FORMAT.plain, renderer: RENDERER, stack: name }),
    vars: {},
    services: describeServices(model, [], plan.images),
    files: [...new Set(mounted.filter((path) => isWithin(path, paths.files)).map((path) => basename(dirname(path))))],
    externals: externalsOf(model),
  };
  await pinImages(stack, release);
  const envText = renderEnv([], new Map(Object.entries(plan.variables)));
  await writeRelease(stack, release, { model, envText, seeds: { roots: [], files: [] }, values: plan.secrets });
  await writeStored(node.disk, join(releaseDir(paths, release.id), FOUND_MODEL_FILE), MODEL, { model: plan.model });
  return release;
}

/** A file for each variable that a config or secret is made from: tugd gives Compose no environment to read. */
async function storeValues(stack: LockedStack, sha: string, plan: AdoptionPlan): Promise<Map<string, string>> {
  const files = new Map<string, string>();
  for (const name of sourceVariables(plan.model)) {
    files.set(name, await storeText(stack, [sha, name], plan.variables[name] ?? ""));
  }
  return files;
}

/** A file for each service's seccomp profile: the engine knows only its text, and Compose takes only a path. */
async function storeProfiles(stack: LockedStack, sha: string, plan: AdoptionPlan): Promise<Map<string, string>> {
  const files = new Map<string, string>();
  for (const { service, settings } of plan.containers) {
    const text = settings.HostConfig.SecurityOpt?.map(seccompProfile).find(Boolean);
    if (text) files.set(service, await storeText(stack, [sha, "seccomp", service], text));
  }
  return files;
}

async function storeText({ node, paths }: LockedStack, key: readonly string[], text: string): Promise<string> {
  const file = join(paths.files, hashJson(key).slice(0, 32), "value");
  await node.disk.makeFolder(dirname(file));
  await node.disk.write(file, text, 0o444);
  return file;
}

/** The model with nothing left that depends on the project's files, a build or the caller's environment. */
function restorableModel(
  { model, images }: AdoptionPlan,
  copies: ReadonlyMap<string, string>,
  valueFiles: ReadonlyMap<string, string>,
  seccompFiles: ReadonlyMap<string, string>,
): ComposeModel {
  const services = mapValues(
    model.services,
    ({ build, profiles, pull_policy, env_file, label_file, develop, ...service }, name) => ({
      ...service,
      image: images[name]?.reference,
      environment: service.environment && withoutHostValues(service.environment),
      security_opt: service.security_opt?.map((option) =>
        seccompProfile(option) && seccompFiles.has(name) ? `seccomp=${seccompFiles.get(name)}` : option,
      ),
      volumes: service.volumes?.map((mount) =>
        mount.type === "bind" ? { ...mount, source: copies.get(mount.source ?? "") ?? mount.source } : mount,
      ),
    }),
  );
  const settled = ({ environment, ...source }: ComposeFileSource): ComposeFileSource =>
    typeof environment === "string"
      ? { ...source, file: valueFiles.get(environment) }
      : { ...source, file: copies.get(source.file ?? "") ?? source.file };
  return {
    ...model,
    services,
    configs: model.configs && mapValues(model.configs, settled),
    secrets: model.secrets && mapValues(model.secrets, settled),
  };
}
