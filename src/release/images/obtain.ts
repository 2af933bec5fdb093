import type { Image } from "../../clients/engine.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { type Release, readRelease } from "../../state/release-record.ts";
import type { ComposeService } from "../render/compose-model.ts";
import type { Stack } from "../stack.ts";
import type { Draft } from "../stage/draft.ts";
import type { ServiceImage, ServiceImages } from "../stage/services.ts";
import { buildHash, buildImages } from "./build.ts";
import { markFetched } from "./pins.ts";
import { type Fetching, pullImages, type Wanted } from "./pull.ts";
import { registryLogin } from "./registry-login.ts";

/** The age of a pull is not on record, so the periodic policies pull for each release, as `always` does. */
const PULLS_ALWAYS = /^(always|daily|weekly|every_.+|refresh)$/;

export interface ImageNeed {
  readonly service: string;
  readonly reference: string;
  readonly platform: string | undefined;
  readonly buildHash: string | undefined;
  /** `keep`: the current release's image. `shared`: whatever another service's build gives. */
  readonly source: "keep" | "present" | "pull" | "build" | "shared";
  /** For `keep`, that image; else what the reference points to before any pull or build. */
  readonly image: Image | undefined;
}

/** Pulls and builds what the draft needs, and tells exactly which image each service gets. */
export async function obtainImages(
  stack: Stack,
  draft: Draft,
  options: { signal: AbortSignal; rotation?: boolean | undefined },
): Promise<ServiceImages> {
  const needs = await planImages(stack, draft, options.rotation ?? false);
  const from = (source: ImageNeed["source"]): ImageNeed[] => needs.filter((need) => need.source === source);
  const toPull = [...from("pull"), ...(await sideImagesToPull(stack, draft, needs, options.rotation ?? false))];
  if (toPull.length + from("build").length > 0) {
    const fetching = { signal: options.signal, dockerConfig: await registryLogin(stack, draft) };
    await pullImages(stack, toPull, fetching);
    const references = new Map(needs.map(({ service, reference }) => [service, reference]));
    const toBuild: string[] = [];
    for (const need of from("build"))
      if (!(await pulledInstead(stack, draft, need, fetching))) toBuild.push(need.service);
    await buildImages(stack, draft, references, toBuild, fetching);
  }
  const images: Record<string, ServiceImage> = {};
  for (const need of needs) {
    const maker =
      need.source === "shared"
        ? (needs.find((other) => other.buildHash && other.reference === need.reference) ?? need)
        : need;
    const fetched = maker.source === "pull" || maker.source === "build";
    const image = fetched ? await stack.node.engine.image(need.reference) : maker.image;
    if (!image) throw unobtainable(need);
    if (fetched && image.id !== need.image?.id) await markFetched(stack, image.id);
    images[need.service] = {
      reference: need.reference,
      id: image.id,
      user: image.user,
      volumes: image.volumes,
      buildHash: need.buildHash,
    };
  }
  return images;
}

/** The images of `pre_start` hooks and image mounts. Compose would miss one only after it has stopped the old container. */
async function sideImagesToPull(
  stack: Stack,
  { model }: Draft,
  needs: readonly ImageNeed[],
  keepAll: boolean,
): Promise<Wanted[]> {
  const wanted: Wanted[] = [];
  for (const [service, definition] of Object.entries(model.services)) {
    const { pre_start = [], volumes = [], platform } = definition;
    const mounted = volumes.filter(({ type, source = "" }) => type === "image" && !(source in model.services));
    for (const reference of [...pre_start.map(({ image }) => image), ...mounted.map(({ source }) => source)]) {
      if (!reference || needs.some((need) => need.reference === reference)) continue;
      const image = await stack.node.engine.image(reference);
      if (pulls(definition, image) && !(keepAll && image)) wanted.push({ reference, platform });
      else if (!image) throw unobtainable({ reference, service });
    }
  }
  return wanted;
}

/** With an `image` and a policy that always pulls, Compose builds only what the registry does not have. */
async function pulledInstead(stack: Stack, draft: Draft, need: ImageNeed, fetching: Fetching): Promise<boolean> {
  const service = draft.model.services[need.service];
  if (!service?.image || !pullsAlways(service)) return false;
  try {
    await pullImages(stack, [need], fetching);
    return true;
  } catch (error) {
    if (isFailure(error, "IMAGE_PENDING")) return false;
    throw error;
  }
}

export function unobtainable({ reference, service }: Pick<ImageNeed, "reference" | "service">): Failure {
  return new Failure("IMAGE_PENDING", `The image ${reference} is not on this node, and ${service} may not pull it.`, {
    remedy: "Load it here, or change its `pull_policy`.",
  });
}

export function referenceOf(stack: string, service: string, { image }: ComposeService): string {
  return image ?? `${stack}-${service}`.toLowerCase();
}

/** Where each service's image will come from. It changes nothing. */
export async function planImages(stack: Stack, draft: Draft, keepAll: boolean): Promise<ImageNeed[]> {
  const { node, name, paths, journal } = stack;
  const current = journal.current
    ? await readRelease(node.disk, paths, journal.current.release).catch(() => undefined)
    : undefined;
  const services = Object.entries(draft.model.services).filter(([, { image, build }]) => image || build);
  const built = new Set(services.filter(([, { build }]) => build).map((entry) => referenceOf(name, ...entry)));

  const needs = await Promise.all(
    services.map(async ([service, definition]): Promise<ImageNeed> => {
      const reference = referenceOf(name, service, definition);
      const need = {
        service,
        reference,
        platform: definition.platform,
        buildHash: definition.build && buildHash(draft, definition),
      };
      const kept = await keptImage(
        stack,
        current,
        need,
        keepAll || (need.buildHash !== undefined && !alwaysBuilds(definition)),
      );
      if (kept) return { ...need, source: "keep", image: kept };
      const image = await node.engine.image(reference);
      const source = definition.build
        ? "build"
        : built.has(reference)
          ? "shared"
          : pulls(definition, image)
            ? "pull"
            : "present";
      return { ...need, source, image };
    }),
  );
  return rebuildDependants(needs, draft);
}

async function keptImage(
  { node }: Stack,
  current: Release | undefined,
  need: Omit<ImageNeed, "source" | "image">,
  may: boolean,
): Promise<Image | undefined> {
  const before = current?.services[need.service]?.image;
  const unchanged = before?.reference === need.reference && before.build_hash === need.buildHash;
  return may && unchanged ? node.engine.image(before.id) : undefined;
}

export function pullsAlways({ pull_policy = "" }: ComposeService): boolean {
  return PULLS_ALWAYS.test(pull_policy);
}

export function alwaysBuilds({ pull_policy = "", build }: ComposeService): boolean {
  return pull_policy === "build" || PULLS_ALWAYS.test(pull_policy) || Boolean(build?.no_cache || build?.pull);
}

function pulls({ pull_policy = "missing", platform }: ComposeService, present: Image | undefined): boolean {
  if (pull_policy === "never") return false;
  const otherPlatform = platform?.includes("/") && !`${platform}/`.startsWith(`${present?.platform}/`);
  return !present || PULLS_ALWAYS.test(pull_policy) || Boolean(otherPlatform);
}

/** An image may start from another service's, which its own files do not show. */
function rebuildDependants(needs: ImageNeed[], draft: Draft): ImageNeed[] {
  const building = new Set(needs.filter(({ source }) => source === "build").map(({ service }) => service));
  const follows = ({ service, source, buildHash: hash }: ImageNeed): boolean => {
    const { depends_on = {}, build } = draft.model.services[service] ?? {};
    const contexts = Object.values(build?.additional_contexts ?? {}).map((context) => context.replace(/^service:/, ""));
    return (
      source === "keep" &&
      hash !== undefined &&
      [...Object.keys(depends_on), ...contexts].some((other) => building.has(other))
    );
  };
  if (!needs.some(follows)) return needs;
  return rebuildDependants(
    needs.map((need) => (follows(need) ? { ...need, source: "build" } : need)),
    draft,
  );
}
