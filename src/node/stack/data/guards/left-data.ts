// Where a release would give a service something else than the mount that it had. No I/O.
import { join, relative } from "node:path";
import { isWithin } from "../../../../bundle/paths.ts";
import { type ComposeModel, replicasOf } from "../../prepare/render/compose-model.ts";
import type { DataMount } from "../../state/journal.ts";
import { samePlace } from "../mounts.ts";

export interface PlannedMount extends DataMount {
  readonly readOnly?: boolean | undefined;
  /** An image's volume that Compose will not hand on to the next container. */
  readonly renewed?: boolean | undefined;
}

/** What a release mounts. */
export interface Layout {
  /** Every service, also one that is scaled to nothing. */
  readonly services: readonly string[];
  /** Those whose mounts cannot be told, or that get no container. */
  readonly unjudged: readonly string[];
  readonly mounts: readonly PlannedMount[];
}

export interface Displacement {
  readonly service: string;
  readonly target: string;
  /** What was at `target` is this mount, from `beneath` down. */
  readonly from: DataMount;
  readonly beneath: string;
  /** What would be there instead. Absent: only the container's own file system. */
  readonly to?: (PlannedMount & { readonly beneath: string }) | undefined;
}

/** `fromImages` are the anonymous volumes that images ask for. */
export function layoutOf(model: ComposeModel, fromImages: readonly PlannedMount[]): Layout {
  const listed = Object.entries(model.services).flatMap(([service, { volumes = [] }]) =>
    volumes
      .filter(({ type }) => type === "bind" || type === "volume")
      .map(({ type, source = "", target, read_only: readOnly }): PlannedMount => {
        if (type === "bind") return { service, target, kind: "folder", source, readOnly };
        const name = model.volumes?.[source]?.name ?? source;
        return { service, target, kind: source ? "volume" : "anonymous", source: name, readOnly };
      }),
  );
  const mountsOf = (service: string, through: readonly string[] = []): PlannedMount[] => {
    const lenders = (model.services[service]?.volumes_from ?? []).map((entry) => entry.replace(/:.*/, ""));
    const lent = lenders
      .filter((lender) => !through.includes(lender))
      .flatMap((lender) => mountsOf(lender, [...through, service]));
    const own = (mount: DataMount): boolean => mount.service === service;
    const all = [...listed.filter(own), ...lent.map((mount) => ({ ...mount, service })), ...fromImages.filter(own)];
    return all.filter((mount, index) => all.findIndex((other) => samePlace(other, mount)) === index);
  };
  const services = Object.keys(model.services);
  const started = services.filter((service) => replicasOf(model.services[service] ?? {}) > 0);
  const unjudged = Object.entries(model.services)
    .filter(([, each]) => replicasOf(each) === 0 || each.volumes_from?.some((entry) => entry.startsWith("container:")))
    .map(([service]) => service);
  return { services, unjudged, mounts: started.flatMap((service) => mountsOf(service)) };
}

/** The release's mounts of this very volume or folder, for writing. */
export function usersOf({ mounts }: Layout, old: DataMount): PlannedMount[] {
  const isIt = (mount: DataMount): boolean =>
    old.kind === "anonymous" ? mount.kind === "anonymous" && samePlace(mount, old) : mount.source === old.source;
  return mounts.filter((mount) => !mount.readOnly && isIt(mount));
}

/** `undoing`: the release is an earlier one, which need not keep the mounts that came after it. */
export function displacements(before: readonly DataMount[], after: Layout, undoing: boolean): Displacement[] {
  return before.flatMap((from) =>
    successorsOf(from, before, after).flatMap((service) => {
      const [had, gets] = [before.filter((old) => old.service === from.service), ownedBy(after.mounts, service)];
      const whole = wholeDisplacement(from, service, had, gets);
      const added = whole?.to?.target !== from.target;
      return [...(whole && !(undoing && added) ? [whole] : []), ...partDisplacements(from, service, had, gets)];
    }),
  );
}

/** `data_moved` in tugd.yaml names a service, or a service and a path. */
export function isWaived(dataMoved: readonly string[], { service, target, from, to }: Displacement): boolean {
  const places = [`${service}:${target}`, `${from.service}:${from.target}`, `${service}:${to?.target}`];
  return [service, ...places].some((name) => dataMoved.includes(name));
}

function ownedBy<Mount extends DataMount>(mounts: readonly Mount[], service: string): Mount[] {
  return mounts.filter((mount) => mount.service === service);
}

/** A service that has gone was removed on purpose, unless a new one has the same path: then it was most likely renamed. */
function successorsOf(old: DataMount, before: readonly DataMount[], { services, unjudged, mounts }: Layout): string[] {
  if (services.includes(old.service)) return unjudged.includes(old.service) ? [] : [old.service];
  if (mounts.some(({ source }) => source === old.source)) return [];
  return mounts
    .filter(
      ({ service, target, readOnly }) => target === old.target && !readOnly && ownedBy(before, service).length === 0,
    )
    .map(({ service }) => service);
}

function wholeDisplacement(
  from: DataMount,
  service: string,
  had: readonly DataMount[],
  gets: readonly PlannedMount[],
): Displacement | undefined {
  const { target } = from;
  const cover = innermost(gets, target);
  if (cover && !cover.renewed && givesSame(cover, from)) return undefined;
  // The service still has it, at another path.
  if (cover?.target !== target && gets.some(({ source }) => source === from.source)) return undefined;
  const to = cover ?? gets.find((mount) => !mount.readOnly && isWithin(mount.target, target));
  // A mount that was there before has its own data, which says nothing of this.
  const beneath = cover && had.some((old) => givesSame(cover, old)) ? relative(cover.target, target) : "";
  const stays = to && !cover && had.some((old) => givesSame(to, old));
  return { service, target, from, beneath: "", to: to && !stays ? { ...to, beneath } : undefined };
}

/** New mounts that would hide a part of an old one. */
function partDisplacements(
  from: DataMount,
  service: string,
  had: readonly DataMount[],
  gets: readonly PlannedMount[],
): Displacement[] {
  return gets
    .filter((mount) => !mount.readOnly && mount.target !== from.target && innermost(had, mount.target) === from)
    .filter((mount) => !givesSame(from, mount))
    .map((mount) => {
      const beneath = relative(from.target, mount.target);
      return { service, target: mount.target, from, beneath, to: { ...mount, beneath: "" } };
    });
}

function innermost<Mount extends DataMount>(mounts: readonly Mount[], path: string): Mount | undefined {
  return mounts.filter(({ target }) => isWithin(path, target)).sort((a, b) => b.target.length - a.target.length)[0];
}

/** Whether `outer` shows the files of `inner` where `inner` does. */
function givesSame(outer: DataMount, inner: DataMount): boolean {
  if (outer.kind !== inner.kind) return false;
  if (outer.kind === "folder") return join(outer.source, relative(outer.target, inner.target)) === inner.source;
  return outer.kind === "anonymous"
    ? samePlace(outer, inner)
    : outer.target === inner.target && outer.source === inner.source;
}
