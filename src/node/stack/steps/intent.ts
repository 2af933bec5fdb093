// A deploy's last steps before it touches what runs: the snapshot, and the intent in the journal.
import { snapshotPolicy } from "../../../bundle/snapshots.ts";
import { risksOf, withFailure } from "../data/snapshots/rules.ts";
import { hasHadItsRun, imagesBefore, movedSinceLastRun } from "../prepare/images/runs.ts";
import { keepsRunningSecrets, stillPending } from "../prepare/stage/running-secrets.ts";
import { keyOf, type Target } from "../spec.ts";
import type { LockedStack } from "../stack.ts";
import type { Assigned, DeployIntent } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";
import type { Kept } from "./snapshot.ts";

export function assign({ id, sha }: Release, { generation, origin }: Target): Assigned {
  return { release: id, sha, generation, origin };
}

/** The jobs and one-shots that `ran` for this bundle, and those of them that are `done`: their tags have not moved. */
async function runsOf(stack: LockedStack, release: Release, target: Target) {
  const { journal } = stack;
  const ran = (journal.finished[release.sha] ?? []).filter((name) =>
    hasHadItsRun(journal, release.sha, name, release.services[name]?.role === "job"),
  );
  const moved = target.retained ? [] : await movedSinceLastRun(stack, release);
  return { ran, moved, done: ran.filter((name) => !moved.includes(name)) };
}

/** A deploy that brings data keeps what that replaces, and needs no other. */
export async function snapshot(
  stack: LockedStack,
  release: Release,
  target: Target,
  signal: AbortSignal,
): Promise<Kept> {
  const { node, paths, journal } = stack;
  if (target.data || journal.restoring || snapshotPolicy(release.manifest).mode === "off") return {};
  const { current, move } = journal;
  // What a move has just brought is still on the old node, and the stack is down until this has ended.
  if (!current && move?.role === "to" && move.generation === target.generation) return {};
  const before = current ? await readRelease(node.disk, paths, current.release).catch(() => undefined) : undefined;
  const risks = risksOf(before, release, (await runsOf(stack, release, target)).done);
  if (!risks) return {};
  const { snapshotBefore } = await import("./snapshot.ts");
  return snapshotBefore(stack, { release, before, risks, returns: target.retained !== undefined, signal });
}

export async function recordIntent(
  stack: LockedStack,
  release: Release,
  target: Target,
  known: Pick<DeployIntent, "earlier" | "data">,
  kept: Kept,
): Promise<void> {
  const { finished, current } = stack.journal;
  const { ran, moved, done } = await runsOf(stack, release, target);
  const isRolledBack = current && target.retained && current.release !== release.id;
  const due = Object.entries(release.services).some(([name, { role }]) => role === "job" && !done.includes(name));
  return stack.record({
    finished: { ...finished, [release.sha]: done },
    down: null,
    swap_notes: [],
    snapshot_note: kept.note && stack.node.redactor.redact(kept.note),
    ...(isRolledBack && { snapshots: withFailure(stack.journal, current.release, stack.node.clock.now()) }),
    rotation: { ...stack.journal.rotation, ...target.rotation },
    images_before: imagesBefore(stack.journal, release, target, moved.length > 0),
    intent: {
      ...assign(release, target),
      kind: "deploy",
      // Which jobs have run is known only once the data is.
      step: due || known.data || stack.journal.restoring ? "jobs" : "switch",
      started_at: stack.node.clock.now(),
      order: keyOf(target),
      rotation: target.rotation && true,
      only_node: target.onlyNode,
      gated: target.gate !== undefined,
      ...known,
      snapshot: kept.id,
      sealed: kept.sealed,
      pending: keepsRunningSecrets(target) ? await stillPending(stack, release.manifest.entries) : undefined,
      again: ran.filter((name) => moved.includes(name)),
    },
  });
}
