import { toFailure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import type { Container } from "../../platform/engine/engine.ts";
import type { ContainerReport } from "../../protocol/checkin.ts";
import { lossFailure } from "./data/losses.ts";
import { explainEndings } from "./health/endings.ts";
import {
  completedServices,
  endedServices,
  examine,
  type Finding,
  isBroken,
  isGood,
  isLeftStopped,
  runningExpectation,
  summarise,
} from "./health/examine.ts";
import { inspectStack } from "./health/watch.ts";
import type { Node } from "./node.ts";
import { reportContainers, reviveFailure } from "./result.ts";
import { learnSecrets, type Stack, viewStack } from "./stack.ts";
import { appliedRelease } from "./state/journal.ts";
import { listStacks } from "./state/paths.ts";
import { isPaused } from "./state/pause.ts";
import { type Release, readRelease } from "./state/release-record.ts";
import { waitsForStopped } from "./steps/repair-policy.ts";
import { finishedOf } from "./steps/start.ts";
import { endedNote, stoppedFailure } from "./steps/stopped.ts";

/** Trouble first. */
const STATES = [
  "damaged",
  "unhealthy",
  "failed",
  "unknown",
  "stopped",
  "waiting",
  "deploying",
  "starting",
  "held",
  "paused",
  "healthy",
  "released",
  "down",
] as const;

export interface StackState {
  readonly name: string;
  readonly state: (typeof STATES)[number];
  readonly detail: string;
  /** What `current` points to, healthy or not. */
  readonly sha: string | null;
  readonly applied_sha: string | null;
  readonly release_id: string | null;
  readonly released_at: string | null;
  readonly origin: "hub" | "local" | null;
  readonly paused: boolean;
  readonly secrets_pending: readonly string[];
  readonly containers: ContainerReport[] | null;
  /** The services that are not meant to be running: jobs, and others that have run to their end. */
  readonly finished: readonly string[];
}

/** Every stack as it is now. It takes no lock and changes nothing. */
export async function readStatus(node: Node): Promise<StackState[]> {
  const states = await Promise.all((await listStacks(node.disk, node.stateDir)).map((name) => stateOf(node, name)));
  return states.sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
}

async function stateOf(node: Node, name: string): Promise<StackState> {
  try {
    const stack = await viewStack(node, name);
    const { current, rotation } = stack.journal;
    await learnSecrets(stack);
    const release = current ? await readRelease(node.disk, stack.paths, current.release) : undefined;
    const paused = await isPaused(node.disk, stack.paths);
    const observed = await observe(stack, release);
    const [state, detail] = stateFrom(stack, paused, observed.verdict);
    return {
      name,
      state,
      detail: node.redactor.redact(detail),
      sha: current?.sha ?? null,
      applied_sha: appliedRelease(stack.journal)?.sha ?? null,
      release_id: current?.release ?? null,
      released_at: release?.created_at ?? null,
      origin: current?.origin ?? null,
      paused,
      secrets_pending: rotation.pending,
      containers: observed.containers ? reportContainers(stack, observed.containers) : null,
      finished: observed.finished ?? [],
    };
  } catch (error) {
    const unknown = {
      sha: null,
      applied_sha: null,
      release_id: null,
      released_at: null,
      origin: null,
      containers: null,
      finished: [],
    };
    return { name, state: "damaged", detail: String(toFailure(error)), paused: false, secrets_pending: [], ...unknown };
  }
}

type Verdict = [StackState["state"], string];

async function observe(
  stack: Stack,
  release: Release | undefined,
): Promise<{ verdict: Verdict; containers?: Container[]; finished?: string[] }> {
  try {
    const containers = await inspectStack(stack);
    if (!release) return { verdict: ["down", ""], containers };
    const expected = runningExpectation(release, finishedOf(stack, release), containers);
    const findings = await explainEndings(stack, release, examine(expected, containers, stack.node.clock.now()));
    const ended = [
      ...endedServices(stack.journal, release.sha).filter(
        (name) => !containers.some(({ service, state }) => service === name && state === "running"),
      ),
      ...new Set(findings.filter(({ unexplained }) => unexplained).map(({ service }) => service)),
    ];
    const [state, detail] = verdictOn(stack, release, findings);
    return {
      finished: [...new Set([...release.manifest.jobs, ...expected.finished, ...completedServices(findings)])],
      verdict: [state, `${detail} ${endedNote(ended)}`.trim()],
      containers,
    };
  } catch (error) {
    return { verdict: ["unknown", String(toFailure(error))] };
  }
}

function verdictOn(stack: Stack, release: Release, findings: readonly Finding[]): Verdict {
  const bad = findings.filter((finding) => !isGood(finding));
  const stopped = bad.filter(isLeftStopped);
  if (bad.length === 0) return ["healthy", ""];
  if (bad.some((finding) => isBroken(finding) && !waitsForStopped(release, finding, stopped)))
    return ["unhealthy", summarise(bad)];
  if (stopped.length === 0) return ["starting", summarise(bad)];
  const { message, remedy } = stoppedFailure(stack, stopped);
  const waits = stack.journal.attempt?.failure.code === "CONTAINER_STOPPED" ? " A deploy waits for it." : "";
  return ["stopped", `${message}${waits} ${remedy}`];
}

function stateFrom(stack: Stack, paused: boolean, observed: Verdict): Verdict {
  const { journal } = stack;
  const { released, intent, attempt, held, rotation } = journal;
  if (released) return ["released", "Handed back."];
  if (paused) return ["paused", observed[1]];
  if (journal.losses.start.length > 0) return ["failed", String(lossFailure(stack, journal.losses.start))];
  if (intent)
    return [
      "deploying",
      intent.kind === "down" ? "Being taken down." : `${shortSha(intent.sha)}, in its step "${intent.step}".`,
    ];
  const failure = attempt && reviveFailure(attempt.failure);
  if (
    observed[0] === "unknown" ||
    observed[0] === "stopped" ||
    (observed[0] === "unhealthy" && appliedRelease(journal))
  )
    return observed;
  if (failure) return [failure.temporary ? "waiting" : "failed", String(failure)];
  if (held) return ["held", `${shortSha(held.sha)} waits for its rollout.`];
  return observed[0] === "healthy" && rotation.pending.length > 0
    ? ["healthy", `${observed[1]} Rotated secrets are pending: ${rotation.pending.join(", ")}.`.trim()]
    : observed;
}
