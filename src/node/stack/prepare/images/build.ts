import { isAbsolute, join, relative } from "node:path";
import { isWithin } from "../../../../bundle/paths.ts";
import { hashJson } from "../../../../core/canonical-json.ts";
import { Failure } from "../../../../core/failure.ts";
import type { Stack } from "../../stack.ts";
import { runCompose } from "../../steps/run-compose.ts";
import { keepPrivate } from "../owners/give.ts";
import type { ComposeFileSource, ComposeService } from "../render/compose-model.ts";
import type { Draft } from "../stage/draft.ts";
import { composeText } from "../stage/model-file.ts";
import { type Fetching, registryFailure } from "./pull.ts";
import { registryTrouble } from "./registry.ts";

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
  // A lost engine is not the bundle's fault.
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
