// Which of a project's builds start from an image that another of them makes. Compose does not know, and builds them at once.
import { isAbsolute, join, relative } from "node:path";
import { isWithin } from "../../../../bundle/paths.ts";
import { decodeText } from "../../../../core/decode.ts";
import type { Disk } from "../../../../platform/disk.ts";
import type { ComposeBuild } from "../render/compose-model.ts";
import type { Draft } from "../stage/draft.ts";
import { fullName } from "./names.ts";
import { referenceOf } from "./policy.ts";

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
