import { EXIT } from "../../core/failures/policy.ts";
import { failures } from "../../core/failures/table.ts";
import type { Container } from "../../platform/engine/engine.ts";
import type { StackStatus } from "../../protocol/checkin.ts";
import { reportData } from "./data/observe.ts";
import { endedServices } from "./health/examine.ts";
import { steadinessOf } from "./health/steadiness.ts";
import { withForeign } from "./health/unlabelled.ts";
import type { Node } from "./node.ts";
import { reportContainers } from "./result.ts";
import { stackOf, viewStack } from "./stack.ts";
import { appliedRelease } from "./state/journal.ts";
import { listStacks } from "./state/paths.ts";
import { isPaused } from "./state/pause.ts";
import { stoppedNames } from "./steps/stopped.ts";

export interface Survey {
  readonly stacks: StackStatus[];
  /** `undefined` when the engine could not be asked. */
  readonly containers: Container[] | undefined;
}

/** Every stack on this node, from one question to the engine. A broken stack or engine shows as unknown. */
export async function surveyStacks(node: Node, baking: readonly string[] = []): Promise<Survey> {
  const [names, containers] = await Promise.all([
    listStacks(node.disk, node.stateDir).catch(() => []),
    node.engine.containers().catch(() => undefined),
  ]);
  return {
    stacks: await Promise.all(names.map((name) => surveyStack(node, name, containers, baking.includes(name)))),
    containers,
  };
}

async function surveyStack(
  node: Node,
  name: string,
  all: readonly Container[] | undefined,
  isBaking: boolean,
): Promise<StackStatus> {
  const stack = await viewStack(node, name).catch(() => stackOf(node, name));
  const { down, released, rotation, attempt, healthy } = stack.journal;
  const applied = appliedRelease(stack.journal);
  const waiting = attempt && failures[attempt.failure.code].exitCode === EXIT.temporary ? attempt.failure : undefined;
  const labelled = all?.filter(({ project }) => project === name);
  const own = labelled && (await withForeign(stack, labelled).catch(() => undefined));
  const ended = endedServices(stack.journal, applied?.sha ?? "");
  const paused = await isPaused(node.disk, stack.paths).catch(() => false);
  const stopped = paused ? [] : await stoppedNames(stack, own ?? []);
  return {
    name,
    applied_sha: applied?.sha ?? null,
    containers: own ? reportContainers(stack, own) : null,
    // What `tugd apply` started answers no generation; 0 keeps the hub from judging it by its sha alone.
    generation: applied?.origin === "local" ? 0 : ((applied ?? down)?.generation ?? null),
    release_id: applied?.release ?? null,
    previous_sha: healthy.findLast(({ sha }) => sha !== applied?.sha)?.sha,
    paused,
    ...(stopped.length > 0 && { stopped }),
    ...(ended.length > 0 && { ended }),
    ...(stack.journal.shared.length > 0 && { shared: stack.journal.shared }),
    released,
    ...(await reportData(stack, own ?? []).catch(() => undefined)),
    secrets_pending: rotation.pending,
    waiting: waiting ? `${waiting.code}: ${waiting.fact}` : null,
    ...(isBaking &&
      applied && { steadiness: await steadinessOf(stack, applied.release).catch(() => ({ steady_ms: 0 })) }),
  };
}
