// What a Compose file says about when its images change.
import { isWithin } from "../../../../bundle/paths.ts";
import type { ComposeService } from "../render/compose-model.ts";
import { fullName } from "./names.ts";

/** The age of a pull is not on record, so the periodic policies pull for each publish, as `always` does. */
const PULLS_ALWAYS = /^(always|daily|weekly|every_.+|refresh)$/;
/** Projects mount these without `:ro`, and keep nothing there. */
const NOT_DATA = ["/run", "/var/run", "/dev", "/proc", "/sys", "/etc/localtime", "/etc/timezone"];

export function referenceOf(stack: string, service: string, { image }: ComposeService): string {
  return image ?? `${stack}-${service}`.toLowerCase();
}

export function pullsAlways({ pull_policy = "" }: ComposeService): boolean {
  return PULLS_ALWAYS.test(pull_policy);
}

export function alwaysBuilds(service: ComposeService): boolean {
  const { pull_policy, build } = service;
  return pull_policy === "build" || pullsAlways(service) || Boolean(build?.no_cache || build?.pull);
}

/** One place where a project names an image. */
export interface ImageUse {
  readonly service: string;
  readonly reference: string;
  readonly definition: ComposeService;
  /** It is for one of the service's `pre_start` hooks or image mounts. */
  readonly side?: boolean;
}

export function imageUses(stack: string, services: Readonly<Record<string, ComposeService>>): ImageUse[] {
  const own = Object.entries(services)
    .filter(([, { image, build }]) => image || build)
    .map(([service, definition]) => ({ service, definition, reference: referenceOf(stack, service, definition) }));
  // Compose would miss one of these only after it has stopped the old container.
  const side = Object.entries(services).flatMap(([service, { build, ...definition }]) => {
    const { pre_start = [], volumes = [] } = definition;
    const mounted = volumes.filter(({ type, source = "" }) => type === "image" && !(source in services));
    return [...pre_start.map(({ image }) => image), ...mounted.map(({ source }) => source)].flatMap((reference) =>
      reference && sharersOf(own, reference).length === 0 ? { service, definition, reference, side: true } : [],
    );
  });
  return [...own, ...side];
}

/** Those that use one image move together, so each rule is asked of them all. */
export function sharersOf(uses: readonly ImageUse[], reference: string): ImageUse[] {
  return uses.filter((use) => fullName(use.reference) === fullName(reference));
}

/** The `pull_policy` that holds for an image, if any of its services states one. */
export function policyOf(sharers: readonly ImageUse[]): "always" | "missing" | "never" | undefined {
  const definitions = sharers.map(({ definition }) => definition);
  if (definitions.some(pullsAlways)) return "always";
  if (definitions.every(({ pull_policy }) => pull_policy === "never")) return "never";
  return definitions.some(({ pull_policy }) => pull_policy) ? "missing" : undefined;
}

/** Whether a service keeps what it writes. `imageVolumes` are the paths that its image declares. */
export function hasData({ definition, side }: ImageUse, imageVolumes: readonly string[]): boolean {
  const { volumes = [], volumes_from = [], tmpfs = [] } = definition;
  const covered = [...volumes.map(({ target }) => target), ...[tmpfs].flat().map((entry) => entry.replace(/:.*/, ""))];
  const holds = ({ type, source = "", read_only }: (typeof volumes)[number]): boolean =>
    !read_only && (type === "volume" || (type === "bind" && !NOT_DATA.some((place) => isWithin(source, place))));
  if (volumes.some(holds) || volumes_from.some((entry) => !entry.endsWith(":ro"))) return true;
  return !side && imageVolumes.some((path) => !covered.includes(path));
}
