import type { ContainerDetails } from "../../clients/engine.ts";
import { Failure } from "../../core/failure.ts";
import type { Release } from "../../state/release-record.ts";
import { containerLogs } from "../health/container-logs.ts";
import { type Expectation, examine, type Finding, isBroken, isGood, summarise } from "../health/examine.ts";
import { inspectStack, watchStack } from "../health/watch.ts";
import { runCompose } from "../run-compose.ts";
import type { LockedStack, Stack } from "../stack.ts";
import { ContainerFailure } from "../turn.ts";
import { createdAlongside, removeUnstarted, withHosts } from "./dependencies.ts";
import { hasReplicaVolumes, planReattachments, rememberReplicas } from "./replicas.ts";
import { composeFiles, reattachingFile } from "./start-file.ts";

/** For creating containers and networks, on top of the time that they may take to stop and to become healthy. */
const UP_ALLOWANCE_MS = 20_000;
/** How long `up` may go on after tugd is asked to stop: a container half replaced is a poor place to leave. */
const STOP_GRACE_MS = 20_000;
/** Most runs end sooner, and are spared the watching. */
const WATCH_AFTER_MS = 1000;
const UP_FLAGS = ["--no-build", "--pull", "never", "--no-deps"];
const MANNERS = { replace: ["--remove-orphans"], update: [], add: ["--no-recreate"] };
const ENGINE_LOST = /Cannot connect to the Docker daemon|failed to connect to the docker API|error during connect/i;

export interface UpRequest {
  readonly expected: Expectation;
  readonly services: readonly string[];
  /** `update` brings the services up to the release, and `replace` also removes those that it lacks. `add` only starts. */
  readonly mode: keyof typeof MANNERS;
  /** The containers from before this call. What they do while they are being replaced proves nothing. */
  readonly before: readonly ContainerDetails[];
  readonly signal: AbortSignal;
}

/** Runs `compose up`, which holds the stack lock too, and ends it early when a new container has certainly failed. */
export async function composeUp(
  stack: LockedStack,
  { expected, services, mode, before, signal }: UpRequest,
): Promise<void> {
  const { release } = expected;
  const { clock } = stack.node;
  const ending = new AbortController();
  const finished = new AbortController();
  const timeoutMs = upTimeoutMs(release, services);
  const old = new Set(before.map(({ id }) => id));
  let crashing: Finding[] = [];

  // Compose waits on `depends_on` for ever when the dependency keeps restarting.
  const watch = async (): Promise<void> => {
    await clock.sleep(WATCH_AFTER_MS, finished.signal);
    crashing = await watchStack(stack, { timeoutMs: timeoutMs * 2, signal: finished.signal }, (containers) => {
      const fresh = containers.filter(({ id }) => !old.has(id));
      const found = examine(expected, fresh, clock.now()).filter(({ state }) => state === "crashing");
      return found.length > 0 ? { result: found } : {};
    });
    ending.abort();
  };
  const stop = (): void =>
    void clock.sleep(STOP_GRACE_MS, finished.signal).then(
      () => ending.abort(),
      () => undefined,
    );
  signal.throwIfAborted();
  signal.addEventListener("abort", stop, { once: true });
  const watching = watch().catch(() => undefined);
  try {
    const up = async (flags: readonly string[], names: readonly string[], input?: string): Promise<void> => {
      const args = [
        ...composeFiles(stack, input ? undefined : release.id),
        "up",
        ...UP_FLAGS,
        ...flags,
        "--",
        ...names,
      ];
      const result = await runCompose(stack, { args, input, timeoutMs, lock: stack.lock, signal: ending.signal });
      if (!result.ok) throw await explain(stack, expected, result, old);
    };
    const replicated = hasReplicaVolumes(release);
    for (const replica of replicated ? await planReattachments(stack, release, withHosts(release, services)) : []) {
      const file = await reattachingFile(stack, release, replica);
      await up(["--no-start", ...MANNERS.add], withHosts(release, [replica.service]), file);
    }
    const unstarted = await createdAlongside(stack, release, services, before);
    const twoSteps = unstarted.length > 0 || replicated;
    if (twoSteps) await up(["--no-start", ...MANNERS[mode]], [...services, ...unstarted]);
    if (unstarted.length > 0) await removeUnstarted(stack, release, unstarted);
    // Before a new replica can write, so that whatever removes it later leaves no volume unknown.
    if (replicated) await rememberReplicas(stack, release);
    await up(["--detach", ...MANNERS[twoSteps ? "add" : mode]], services);
  } catch (error) {
    throw crashing.length > 0 ? await unhealthy(stack, crashing) : error;
  } finally {
    signal.removeEventListener("abort", stop);
    finished.abort();
    await watching;
  }
}

function upTimeoutMs({ manifest, services: records }: Release, services: readonly string[]): number {
  const stoppingMs = services.reduce(
    (sum, name) => sum + (records[name]?.stop_grace_ms ?? 0) * (records[name]?.replicas ?? 0),
    0,
  );
  return manifest.healthy_timeout_s * 1000 + stoppingMs + UP_ALLOWANCE_MS;
}

async function explain(
  stack: Stack,
  expected: Expectation,
  result: { reason: string; stderr: string; timedOut: boolean },
  old: ReadonlySet<string>,
): Promise<Failure> {
  if (ENGINE_LOST.test(result.stderr))
    return new Failure("ENGINE_UNAVAILABLE", `Compose lost the engine: ${result.reason}.`);
  const findings = examine(expected, await inspectStack(stack), stack.node.clock.now());
  const ran = findings.filter(
    ({ container }) =>
      container && container.startedAtMs > 0 && (container.state === "running" || !old.has(container.id)),
  );
  // Compose gives up on a dependency at its first restart.
  const judged = ran.map((finding): Finding => {
    const restarts = finding.container?.restartCount ?? 0;
    const restarted = restarts > (expected.restartsBefore.get(finding.container?.id ?? "") ?? 0);
    return finding.state === "pending" && restarted
      ? { ...finding, state: "crashing", reason: `${finding.reason}, after ${restarts} restarts` }
      : finding;
  });
  const bad = judged.filter((finding) => (result.timedOut ? !isGood(finding) : isBroken(finding)));
  if (bad.length > 0) return unhealthy(stack, bad, result.timedOut);
  return new Failure("START_FAILED", `Compose could not start it: ${result.reason}.`);
}

/** The failure for findings that are not all good. `timedOut` says that nothing broke, but the time is up. */
export async function unhealthy(
  stack: Stack,
  findings: readonly Finding[],
  timedOut = !findings.some(isBroken),
): Promise<ContainerFailure> {
  const bad = findings.filter((finding) => (timedOut ? !isGood(finding) : isBroken(finding)));
  const logs = await containerLogs(
    stack,
    bad.flatMap(({ container }) => container ?? []),
  );
  return new ContainerFailure("UNHEALTHY", `${timedOut ? "Not healthy in time: " : ""}${summarise(bad)}`, { logs });
}
