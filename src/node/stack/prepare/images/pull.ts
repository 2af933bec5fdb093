import { join } from "node:path";
import { hashJson } from "../../../../core/canonical-json.ts";
import { Failure } from "../../../../core/failure.ts";
import type { Stack } from "../../stack.ts";
import { runCompose } from "../../steps/run-compose.ts";
import { composeText } from "../stage/model-file.ts";
import { registryTrouble } from "./registry.ts";

export interface Wanted {
  readonly reference: string;
  readonly platform?: string | undefined;
}

export interface Fetching {
  readonly dockerConfig: string | undefined;
  readonly signal: AbortSignal;
}

/** Pulls without the stack lock, which must not pass on to a credential helper. */
export async function pullImages(stack: Stack, wanted: readonly Wanted[], fetching: Fetching): Promise<void> {
  if (wanted.length === 0) return;
  const { node, paths, log } = stack;
  const names = [...new Set(wanted.map(({ reference }) => reference))].join(", ");
  log.info(`Pulling ${names}.`);
  const services = wanted.map(({ reference, platform }, index) => [
    `image-${index + 1}`,
    { image: reference, platform, pull_policy: "always" },
  ]);
  // A repair can pull while a deploy does.
  const file = join(paths.staging, `pull-${hashJson(names).slice(0, 8)}.json`);
  await node.disk.write(file, composeText({ services: Object.fromEntries(services) }));
  const result = await runCompose(stack, {
    ...fetching,
    args: ["--file", file, "pull"],
    timeoutMs: node.config.pull_timeout_s * 1000,
  });
  if (result.ok) return;
  const fact = `Could not pull ${names}: ${result.reason}.`;
  if (registryTrouble(result.stderr) === "missing") {
    throw new Failure("IMAGE_PENDING", fact, {
      remedy: "It may still be on its way to the registry, so it is tried again.",
    });
  }
  throw registryFailure(fact);
}

export function registryFailure(fact: string): Failure {
  return new Failure("PULL_FAILED", fact, {
    remedy: "What runs was not touched, and it is tried again. Check the registry and its credentials.",
  });
}
