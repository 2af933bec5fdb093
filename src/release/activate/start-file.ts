import type { Container } from "../../clients/engine.ts";
import { hashJson } from "../../core/canonical-json.ts";
import type { DataMount } from "../../state/journal.ts";
import { releasePaths } from "../../state/paths.ts";
import { type Release, readReleaseFile, releaseDir, type ServiceRecord } from "../../state/release-record.ts";
import { dataMountsOf, samePlace } from "../data/mounts.ts";
import type { Admitted } from "../gates.ts";
import { membersOf } from "../health/examine.ts";
import { pinOf } from "../images/pins.ts";
import { type ComposeModel, type ComposeService, mapValues } from "../render/compose-model.ts";
import type { LockedStack, Stack } from "../stack.ts";
import { composeText, MODEL, withoutRestart } from "../stage/model-file.ts";

/** The arguments that point Compose at a release's start file. */
export function composeFiles({ paths }: Stack, id: string): string[] {
  return ["--project-directory", paths.root, "--file", releasePaths(releaseDir(paths, id)).compose];
}

/** Writes the Compose file that starts this release now: its model, fitted to what has changed on the node since. */
export async function writeStartFile(
  stack: LockedStack,
  release: Release,
  admitted: Admitted,
  containers: readonly Container[],
): Promise<void> {
  const { disk } = stack.node;
  const files = releasePaths(releaseDir(stack.paths, release.id));
  const { model } = await readReleaseFile(disk, files.model, MODEL);
  const known = await orphanedVolumes(stack, containers);
  const reattached = [...known, ...newVolumes(stack, release, known, containers)];
  if (JSON.stringify(reattached) !== JSON.stringify(stack.journal.reattached)) await stack.record({ reattached });
  const text = composeText(await fitModel(stack, { release, model, reattached, containers }, admitted));
  // Unchanged is the rule, so a repair needs no free space for it.
  if ((await disk.read(files.compose))?.toString() !== text) await disk.write(files.compose, text);
}

export interface Fitting {
  readonly release: Pick<Release, "services">;
  readonly model: ComposeModel;
  readonly reattached: readonly DataMount[];
  readonly containers: readonly Container[];
}

export async function fitModel(stack: Stack, fitting: Fitting, { placed }: Admitted): Promise<ComposeModel> {
  const { release, model, reattached } = fitting;
  const services = { ...model.services };
  const volumes = { ...model.volumes };
  for (const [name, record] of Object.entries(release.services)) {
    let service: ComposeService = {
      ...services[name],
      image: await imageName(stack, record, membersOf(fitting.containers, name)),
    };
    for (const { target, source } of reattached.filter((mount) => mount.service === name)) {
      if (record.replicas !== 1 || !record.anonymous.includes(target)) continue;
      const key = `anonymous-${source.slice(0, 12)}`;
      volumes[key] = { name: source, external: await stack.node.engine.exists("volume", source) };
      const others = (service.volumes ?? []).filter((volume) => volume.target !== target);
      service = { ...service, volumes: [...others, { type: "volume", source: key, target }] };
    }
    if (record.role === "job") service = withRunningDependencies(service, fitting.containers);
    services[name] = placed ? withoutRestart(service) : service;
  }
  return { ...model, services, volumes };
}

/** A job runs beside the old containers, and Compose refuses to wait for the health of one that has no check yet. */
function withRunningDependencies(job: ComposeService, containers: readonly Container[]): ComposeService {
  const unchecked = (service: string): boolean =>
    membersOf(containers, service).some(({ state, health }) => state === "running" && health === null);
  const depends_on =
    job.depends_on &&
    mapValues(job.depends_on, (entry, service) =>
      entry.condition === "service_healthy" && unchecked(service) ? { ...entry, condition: "service_started" } : entry,
    );
  return { ...job, depends_on };
}

/** The name that the author wrote, for as long as it points to the release's image. */
async function imageName(
  { node, name }: Stack,
  { image }: ServiceRecord,
  containers: readonly Container[],
): Promise<string> {
  const pin = pinOf(name, image.id);
  // A container that already runs under the pin keeps it: a change of name alone would recreate it.
  const pinned = containers.some((container) => container.image === pin);
  if (!pinned && (await node.engine.image(image.reference))?.id === image.id) return image.reference;
  return (await node.engine.image(pin)) ? pin : image.id;
}

/** Compose carries an anonymous volume from one container to the next. With none that has it, it would start empty. */
async function orphanedVolumes({ node, journal }: Stack, containers: readonly Container[]): Promise<DataMount[]> {
  const carried = dataMountsOf(containers).filter(({ kind }) => kind === "anonymous");
  const orphaned = journal.mounts.filter(
    (mount) => mount.kind === "anonymous" && !carried.some((other) => samePlace(other, mount)),
  );
  const present = await Promise.all(journal.reattached.map(({ source }) => node.engine.exists("volume", source)));
  const known = journal.reattached.filter((_, index) => present[index]);
  return [
    ...known,
    ...orphaned.filter(
      (mount, index) => ![...known, ...orphaned.slice(0, index)].some((other) => samePlace(other, mount)),
    ),
  ];
}

/** Named before they exist, so that a container which is removed at any moment takes no knowledge with it. */
function newVolumes(stack: Stack, release: Release, known: DataMount[], containers: readonly Container[]): DataMount[] {
  return Object.entries(release.services)
    .filter(([service, { replicas }]) => replicas === 1 && membersOf(containers, service).length === 0)
    .flatMap(([service, { anonymous }]) =>
      anonymous.map((target): DataMount => {
        const source = hashJson([stack.name, release.id, service, target]);
        return { service, target, kind: "anonymous", source };
      }),
    )
    .filter((mount) => !known.some((other) => samePlace(other, mount)));
}
