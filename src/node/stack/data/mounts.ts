import type { Container } from "../../../platform/engine/engine.ts";
import { type ComposeModel, mapValues } from "../prepare/render/compose-model.ts";
import type { Stack } from "../stack.ts";
import type { DataMount } from "../state/journal.ts";
import type { Release } from "../state/release-record.ts";

export function isAnonymousVolume(name: string): boolean {
  return /^[0-9a-f]{64}$/.test(name);
}

/** Where these containers can write beyond their own file systems. */
export function dataMountsOf(containers: readonly Container[]): DataMount[] {
  return containers
    .filter(({ oneOff }) => !oneOff)
    .flatMap(({ service, mounts }) =>
      mounts
        .filter(({ type, writable }) => writable && (type === "bind" || type === "volume"))
        .map(({ type, source, target }): DataMount => {
          const kind = type === "bind" ? "folder" : isAnonymousVolume(source) ? "anonymous" : "volume";
          return { service, target, kind, source };
        }),
    );
}

/** What the containers mount now, and what was remembered of the services that have none. */
export function knownMounts(containers: readonly Container[], remembered: readonly DataMount[]): DataMount[] {
  const present = new Set(containers.filter(({ oneOff }) => !oneOff).map(({ service }) => service));
  return [...dataMountsOf(containers), ...remembered.filter(({ service }) => !present.has(service))];
}

/** For before containers are removed. They may be a failed release's, which lacks an anonymous volume of the last good one. */
export function mountsToRemember(containers: readonly Container[], remembered: readonly DataMount[]): DataMount[] {
  const known = knownMounts(containers, remembered);
  const anonymous = (mounts: readonly DataMount[]): DataMount[] => mounts.filter(({ kind }) => kind === "anonymous");
  const kept = anonymous(known);
  return [...known, ...anonymous(remembered).filter((old) => !kept.some((mount) => samePlace(mount, old)))];
}

export function samePlace(a: DataMount, b: DataMount): boolean {
  return a.service === b.service && a.target === b.target;
}

// When the engine tells nothing of an image's settings, its containers still get their `VOLUME`s. Neither tugd nor
// Compose would know to hand those on, so they are learnt from the containers and attached by name.

/** The anonymous volumes that the release's services have or had, and that their images may be asking for unseen. */
export async function hiddenVolumes(
  { node, journal }: Stack,
  { services }: Pick<Release, "services">,
  model: ComposeModel,
  containers: readonly Container[],
): Promise<DataMount[]> {
  const seen = [...dataMountsOf(containers), ...journal.mounts, ...journal.reattached];
  const hidden: DataMount[] = [];
  for (const mount of seen) {
    const { service, target, kind, source } = mount;
    const record = services[service];
    if (kind !== "anonymous" || !record || record.anonymous.includes(target)) continue;
    const { volumes = [], tmpfs = [] } = model.services[service] ?? {};
    const listed =
      volumes.some((volume) => volume.target === target) || tmpfs.some((at) => at.split(":")[0] === target);
    const lent = seen.some((other) => other.source === source && record.volumes_from.includes(other.service));
    // A dry run has no image that it would have to pull or build.
    if (!listed && !lent && (record.image.id === "" || (await node.engine.image(record.image.id))?.opaque))
      hidden.push(mount);
  }
  return hidden;
}

export function withVolumes<Known extends Pick<Release, "services">>(
  release: Known,
  hidden: readonly DataMount[],
): Known {
  const services = mapValues(release.services, (record, name) => {
    const targets = hidden.filter(({ service }) => service === name).map(({ target }) => target);
    return { ...record, anonymous: [...new Set([...record.anonymous, ...targets])] };
  });
  return { ...release, services };
}
