import { join } from "node:path";
import { stringify } from "yaml";
import { Failure } from "../../core/failure.ts";
import { escapeDotenv, unicodeEscape } from "../../core/text.ts";
import {
  type ComposeModel,
  type ComposeService,
  mapValues,
  seccompProfile,
} from "../../node/stack/prepare/render/compose-model.ts";
import { composeText, MODEL, readModel } from "../../node/stack/prepare/stage/model-file.ts";
import type { LockedStack } from "../../node/stack/stack.ts";
import { releasePaths, type StackPaths } from "../../node/stack/state/paths.ts";
import { type Release, releaseDir } from "../../node/stack/state/release-record.ts";
import { fitModel, writeStartFile } from "../../node/stack/steps/start-file.ts";
import type { Container } from "../../platform/engine/engine.ts";
import { peekStored } from "../../platform/stored-file.ts";
import { FOUND_MODEL_FILE } from "./adopted-release.ts";
import { unchangedServices } from "./find.ts";
import { sourceVariables } from "./found-model.ts";

export const RELEASED_FILES = { compose: "compose.yaml", env: ".env" } as const;

export function releasedFolder(paths: StackPaths): string {
  return join(paths.root, "released");
}

export interface ReleasedModel {
  readonly model: ComposeModel;
  /** The services whose containers `compose up` leaves alone. */
  readonly unchanged: readonly string[];
}

/** The release as a Compose model, with each service defined as its containers were created. */
export async function releasedModel(
  stack: LockedStack,
  release: Release,
  containers: readonly Container[],
): Promise<ReleasedModel> {
  const { node, paths } = stack;
  const folder = releaseDir(paths, release.id);
  // This also settles which anonymous volumes have lost their container and must go by name.
  await writeStartFile(stack, release, { placed: false }, containers);
  const fit = (model: ComposeModel, placed: boolean): Promise<ComposeModel> =>
    fitModel(stack, { release, model, reattached: stack.journal.reattached, containers }, { placed });
  const stored = await readModel(stack, release.id);
  const usual = await fit(stored, false);
  const found = (await peekStored(node.disk, join(folder, FOUND_MODEL_FILE), MODEL))?.model;
  const asFound = found && withBuiltImagesUnnamed(await fit(found, false), found, release);

  const services = { ...usual.services };
  const unchanged: string[] = [];
  for (const candidate of [...(asFound ? [asFound] : []), usual, await fit(stored, true)]) {
    for (const name of await unchangedServices(stack, candidate, containers)) {
      const service = candidate.services[name];
      if (!service || unchanged.includes(name) || hasRelativeProfile(service)) continue;
      services[name] = service;
      unchanged.push(name);
    }
  }
  const whole = asFound ?? usual;
  // A container that tugd has made again mounts the copy, and the original may have been edited since.
  const mounted = containers.flatMap(({ mounts }) => mounts.map(({ source }) => source));
  const [configs, secrets] = (["configs", "secrets"] as const).map((section) => {
    const copies = Object.entries(usual[section] ?? {}).filter(([, { file }]) => file && mounted.includes(file));
    return whole[section] && { ...whole[section], ...Object.fromEntries(copies) };
  });
  return { model: { ...whole, services, configs, secrets }, unchanged };
}

/** Compose would look for it beside the released file. */
function hasRelativeProfile({ security_opt = [] }: ComposeService): boolean {
  return security_opt.some((option) => seccompProfile(option)?.startsWith("/") === false);
}

/** A built service that had no `image` hashes differently once it has one. */
function withBuiltImagesUnnamed(fitted: ComposeModel, found: ComposeModel, release: Release): ComposeModel {
  const services = mapValues(fitted.services, (service, name) =>
    service.image === release.services[name]?.image.reference
      ? { ...service, image: found.services[name]?.image }
      : service,
  );
  return { ...fitted, services };
}

/** Writes the files that run the stack without tugd, and gives the Compose file's path. */
export async function writeReleasedFiles(
  stack: LockedStack,
  release: Release,
  model: ComposeModel,
  folder: string,
): Promise<string> {
  const { disk } = stack.node;
  const profiles = [...new Set(Object.values(model.services).flatMap((service) => service.profiles ?? []))];
  const needsEnv = sourceVariables(model).length > 0;
  const env = [
    needsEnv ? (await disk.read(releasePaths(releaseDir(stack.paths, release.id)).env))?.toString() : "",
    profiles.length > 0 ? `COMPOSE_PROFILES="${escapeDotenv(profiles.join(","))}"\n` : "",
  ].join("");
  const files = Object.entries({
    [RELEASED_FILES.compose]: composeYaml(model),
    ...(env && { [RELEASED_FILES.env]: env }),
  });
  for (const [name, text] of files) {
    const path = join(folder, name);
    if (!(await disk.stat(path)) || (await disk.read(path))?.toString() === text) continue;
    throw new Failure("HANDOFF_REFUSED", `${path} already exists.`, {
      remedy: "Move it away, or give another --output.",
    });
  }
  await disk.makeFolder(folder);
  for (const [name, text] of files) await disk.write(join(folder, name), text);
  return join(folder, RELEASED_FILES.compose);
}

function composeYaml(model: ComposeModel): string {
  // Every text is quoted, since Compose's YAML reads `no` and `0755` as other things.
  const yaml = stringify(JSON.parse(composeText(model)), {
    version: "1.1",
    defaultStringType: "QUOTE_DOUBLE",
    defaultKeyType: "PLAIN",
    doubleQuotedAsJSON: true,
    lineWidth: 0,
  });
  const heading = "# Written by `tugd handoff release`. It holds secret values: keep it private.\n";
  return heading + yaml.replace(/[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g, unicodeEscape);
}
