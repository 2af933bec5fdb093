import { isAbsolute, join, relative } from "node:path";
import { isWithin } from "../../../../bundle/paths.ts";
import { hashJson } from "../../../../core/canonical-json.ts";
import { decodeText } from "../../../../core/decode.ts";
import { Failure } from "../../../../core/failure.ts";
import type { Disk } from "../../../../platform/disk.ts";
import type { Stack } from "../../stack.ts";
import { runCompose } from "../../steps/run-compose.ts";
import { keepPrivate } from "../owners/data-owners.ts";
import type { ComposeBuild, ComposeFileSource, ComposeService } from "../render/compose-model.ts";
import type { Draft } from "../stage/draft.ts";
import { composeText } from "../stage/model-file.ts";
import { fullName } from "./names.ts";
import { referenceOf } from "./policy.ts";
import { type Fetching, registryFailure, registryTrouble } from "./registry.ts";

const BUILDX_UNFIT = /requires buildx|buildx component is missing|docker-buildx: no such file/i;
/** A step of the Dockerfile failed, and whatever it printed is about the build. */
const STEP_FAILED = /did not complete successfully|executor failed running|returned a non-zero code/;

/** Changes whenever anything in the bundle that goes into this service's image does. */
export function buildHash({ plan, projectDir }: Draft, service: ComposeService): string {
  const { context = "", dockerfile = "Dockerfile", additional_contexts = {} } = service.build ?? {};
  const inputs = [
    context,
    isAbsolute(dockerfile) ? dockerfile : join(context, dockerfile),
    ...Object.values(additional_contexts),
  ];
  const files = inputs
    .filter((path) => isWithin(path, projectDir))
    .map((path) => plan.filesBeneath(relative(projectDir, path)));
  // A link can lead anywhere in the bundle.
  const linked = files.some((found) => found.length <= 1 && found[0]?.kind !== "file");
  const definition = JSON.stringify([service.build, service.platform]).replaceAll(jsonText(projectDir), "");
  return hashJson([definition, linked ? plan.filesBeneath("") : files]).slice(0, 32);
}

const jsonText = (text: string): string => JSON.stringify(text).slice(1, -1);

/** Builds from the bundle as it was published: the rendered `.env` must not reach an image through `COPY . .`. */
export async function buildImages(
  stack: Stack,
  draft: Draft,
  references: ReadonlyMap<string, string>,
  names: readonly string[],
  fetching: Fetching,
): Promise<void> {
  const { node, paths, log } = stack;
  stack.enter("building");
  log.info(`Building ${names.join(", ")}.`);
  await keepPrivate(node.disk, draft.bundle);
  const built = Object.entries(draft.model.services).filter(([, { build }]) => build);
  const services = built.map(([name, { build, platform }]) => {
    const inBundle = JSON.parse(
      JSON.stringify(build).replaceAll(jsonText(draft.projectDir), () => jsonText(draft.bundle.dir)),
    );
    return [name, { image: references.get(name), build: inBundle, platform }];
  });
  const file = join(paths.staging, "build.json");
  await node.disk.write(
    file,
    composeText({ services: Object.fromEntries(services), secrets: await secretFiles(stack, draft) }),
  );
  const args = ["--file", file, "build", "--", ...names];
  const result = await runCompose(stack, { ...fetching, args, timeoutMs: node.config.build_timeout_s * 1000 });
  if (result.ok) return;
  const fact = `Could not build ${names.join(", ")}: ${result.reason}.`;
  if (BUILDX_UNFIT.test(result.reason)) {
    throw new Failure("DOCKER_MISSING", fact, {
      remedy: "What runs was not touched. Install a newer Docker Buildx on this node.",
    });
  }
  const trouble = registryTrouble(result.reason);
  if (trouble === "away" || (trouble === "login" && !STEP_FAILED.test(result.reason))) throw registryFailure(fact);
  // Throws if the engine has gone away, which must not be reported as a fault of the bundle.
  await node.engine.info();
  throw new Failure("BUILD_FAILED", fact, {
    remedy: "What runs was not touched. Correct the build and publish again.",
  });
}

async function secretFiles(
  { node, paths }: Stack,
  { buildSecrets = {} }: Draft,
): Promise<Record<string, ComposeFileSource>> {
  const files: Record<string, ComposeFileSource> = {};
  for (const [name, { content, ...source }] of Object.entries(buildSecrets)) {
    files[name] = content === undefined ? source : { file: join(paths.staging, `build-secret-${name}`) };
    if (content !== undefined) await node.disk.write(join(paths.staging, `build-secret-${name}`), content);
  }
  return files;
}

// Which of a project's builds start from an image that another of them makes. Compose does not know, and builds them at once.

/** By built service, the others whose images its build reads. */
export type Bases = ReadonlyMap<string, readonly string[]>;

export async function basesOf(disk: Disk, draft: Draft): Promise<Bases> {
  const builds = Object.entries(draft.model.services).flatMap(([name, service]) => {
    const { build, depends_on = {} } = service;
    const reference = referenceOf(draft.bundle.manifest.stack, name, service);
    return build ? { name, build, depends_on, makes: [reference, ...(build.tags ?? [])].map(fullName) } : [];
  });
  const bases = new Map<string, string[]>();
  if (builds.length < 2) return bases;
  const { imagesRead } = await import("../../../../bundle/uses/dockerfile.ts");
  for (const { name, build, depends_on, makes } of builds) {
    const contexts = build.additional_contexts ?? {};
    const named = (prefix: string): string[] =>
      Object.values(contexts).flatMap((context) => (context.startsWith(prefix) ? context.slice(prefix.length) : []));
    const text = await dockerfileOf(disk, draft, build);
    const read = imagesRead(text ?? "", new Map(Object.entries(build.args ?? {})), build.target);
    const images = [...read.filter((image) => !Object.hasOwn(contexts, image)), ...named("docker-image://")]
      .map(fullName)
      .filter((image) => !makes.includes(image));
    // Of a Dockerfile that lies elsewhere, as in a Git repository, `depends_on` is the only sign.
    const services = [...named("service:"), ...(text === undefined ? Object.keys(depends_on) : [])];
    const own = builds.filter(
      (other) => services.includes(other.name) || other.makes.some((one) => images.includes(one)),
    );
    bases.set(
      name,
      own.map((other) => other.name),
    );
  }
  return bases;
}

async function dockerfileOf(
  disk: Disk,
  { bundle, projectDir }: Draft,
  build: ComposeBuild,
): Promise<string | undefined> {
  if (build.dockerfile_inline !== undefined) return build.dockerfile_inline;
  const { context, dockerfile = "Dockerfile" } = build;
  for (const file of [dockerfile, dockerfile.toLowerCase()]) {
    const path = isAbsolute(file) ? file : join(context, file);
    if (!isAbsolute(path) || !isWithin(path, projectDir)) return undefined;
    // The builder says what is wrong with one that cannot be read.
    const content = await disk.read(join(bundle.dir, relative(projectDir, path))).catch(() => undefined);
    if (content) return decodeText(content);
  }
  return undefined;
}

/** What has to be built with `changed`: whatever starts from one of them, and each base whose image is `gone`. */
export function builtWith(bases: Bases, changed: readonly string[], gone: readonly string[] = []): Set<string> {
  const built = new Set(changed);
  for (const name of built) {
    for (const [other, own] of bases) if (own.includes(name)) built.add(other);
    for (const base of bases.get(name) ?? []) if (gone.includes(base)) built.add(base);
  }
  return built;
}

/** Groups that can be built at once, each after its bases. Those in a circle go last, and the builder says what is missing. */
export function buildOrder(bases: Bases, names: readonly string[]): string[][] {
  const ready = names.filter((name) => !bases.get(name)?.some((base) => names.includes(base)));
  if (ready.length === 0) return names.length > 0 ? [[...names]] : [];
  return [
    ready,
    ...buildOrder(
      bases,
      names.filter((name) => !ready.includes(name)),
    ),
  ];
}
