import { Failure } from "../../core/failure.ts";
import type { RegistryLogin } from "../engine/engine.ts";
import type { Lock } from "../locks.ts";
import type { ProcessResult } from "../run-process.ts";

export const CONFIG_TIMEOUT_MS = 60_000;

export interface ComposeCall {
  readonly project: string;
  /** Everything after `--project-name`: files, the verb and its options. */
  readonly args: readonly string[];
  readonly timeoutMs: number;
  readonly cwd?: string | undefined;
  /** For `--file -`. */
  readonly input?: string | undefined;
  /**
   * `files`: Compose only reads the project, in an empty environment, so that nothing of the caller's can fill
   * or override a variable. `engine`: it also gets what it needs to reach the engine and registries.
   */
  readonly reach: "files" | "engine";
  /** Replaces the host's Docker config folder, for a stack's own registry credentials. */
  readonly dockerConfig?: string | undefined;
  readonly lock?: Lock | undefined;
  readonly signal?: AbortSignal | undefined;
  readonly onLine?: ((line: string) => void) | undefined;
}

/** The Compose program. `version` and `run` fail with DOCKER_MISSING when there is no version 2.26 or later. */
export interface Compose {
  version(): Promise<string>;
  /** Changes when Compose is installed or replaced. It starts no process. */
  stamp(): string;
  /** Of the Buildx plugin that Compose would build with; `undefined` when there is none, or it does not say. */
  buildxVersion(): Promise<string | undefined>;
  run(call: ComposeCall): Promise<ProcessResult>;
  /** The host's own login for a registry, as Compose would use it. It may run a credential helper. */
  hostLogin(registry: string): Promise<RegistryLogin | undefined>;
  /** The host's Docker config folder. */
  readonly dockerConfig: string;
}

/** A Compose that timed out or was killed has not rejected the stack, so that is reported as a temporary failure. */
export function requireFinished(result: ProcessResult, task: string): ProcessResult {
  if (!result.timedOut && !result.killed) return result;
  const how = result.timedOut ? "ran out of time" : "was killed";
  throw new Failure("ENGINE_UNAVAILABLE", `Compose ${how} before it had ${task}.`, {
    remedy: "Check this machine's load and free memory.",
  });
}
