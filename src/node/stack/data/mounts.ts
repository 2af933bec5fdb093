import type { Container } from "../../../platform/engine/engine.ts";
import type { DataMount } from "../state/journal.ts";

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
