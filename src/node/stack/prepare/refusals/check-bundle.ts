import { join } from "node:path";
import { unpackBundle } from "../../../../bundle/unpack.ts";
import { type Failure, isFailure } from "../../../../core/failure.ts";
import type { AgentConfig } from "../../../../platform/config-schema.ts";
import { type Foreseen, foreseenWay } from "../../swap/ways.ts";
import { renderModel } from "../render/model.ts";
import type { RenderTools } from "../render/project.ts";
import { hasWritableMount, roleOf } from "../stage/services.ts";
import { bundleRefusals } from "./bundle.ts";

export interface CheckRequest {
  /** A packed bundle. */
  readonly file: string;
  readonly sha: string;
  readonly config: AgentConfig;
  /** A 0700 folder, which the caller removes. */
  readonly workDir: string;
  readonly warn?: (message: string) => void;
  /** Hears how each service would be replaced. */
  readonly onWay?: (service: string, way: Foreseen) => void;
}

/** Whether an error is a fault in the stack, rather than trouble on this machine. */
export function isRefusal(error: unknown): error is Failure {
  return isFailure(error) && /^(BUNDLE_|MANIFEST_|COMPOSE_INVALID|ENV_INCOMPLETE|PRIVILEGED_REFUSED)/.test(error.code);
}

/** The refusals that need no node, engine or secret, found by the code that a node runs. */
export async function checkBundle(
  tools: RenderTools,
  { file, sha, config, workDir, warn, onWay }: CheckRequest,
): Promise<Failure[]> {
  const { disk } = tools;
  const bundle = await unpackBundle(disk, disk.stream(file), { sha, dir: join(workDir, "bundle") });
  const { stack } = bundle.manifest;
  const refusals = bundleRefusals(bundle, { stack, config });
  // Compose reads nothing that is not trusted, nor variables with malformed names.
  if (refusals.some(({ code }) => code !== "MANIFEST_PATH")) return refusals;
  try {
    const { model } = await renderModel(tools, {
      bundle,
      stack,
      config,
      workDir,
      awayFromNode: true,
      vars: undefined,
      secrets: undefined,
    });
    if (Object.keys(model.services).length === 0) {
      warn?.("Compose cannot resolve this stack without its real secrets or vars, so only a node can check the rest.");
    }
    for (const [service, definition] of Object.entries(model.services)) {
      if (bundle.manifest.jobs.includes(service) || roleOf(service, model) === "one-shot") continue;
      onWay?.(service, foreseenWay({ service, model, writesData: hasWritableMount(definition), singleOwner: false }));
    }
    return refusals;
  } catch (error) {
    if (isRefusal(error)) return [...refusals, error];
    throw error;
  }
}
