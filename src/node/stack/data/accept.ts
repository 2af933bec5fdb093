// An operator's yes to starting without data. It holds for the losses that were named, and once.

import { mapValues } from "../prepare/render/compose-model.ts";
import type { LockedStack } from "../stack.ts";
import { type DataMount, NO_LOSSES } from "../state/data-notes.ts";
import { appliedRelease, type Journal } from "../state/journal.ts";
import { readRelease } from "../state/release-record.ts";
import { withDependencies } from "../steps/dependencies.ts";
import { NO_IDENTITY } from "./guards/missing-data.ts";
import { pendingLoss } from "./losses.ts";

/** False if `id` does not name the losses that are pending now. */
export async function acceptLoss(stack: LockedStack, id: string): Promise<boolean> {
  const { journal, log } = stack;
  const pending = pendingLoss(stack);
  if (pending?.id !== id) return false;
  const losses = [...journal.losses.deploy, ...journal.losses.start];
  const lost = new Set(losses.filter(({ kind }) => kind === "missing").map(({ mount }) => mount.source));
  // A loss that only the hub knew of has no entry in `sightings` to reset, so it is listed as accepted.
  const wasSeen = ({ source }: DataMount): boolean =>
    journal.sightings?.some((last) => last.source === source) ?? false;
  const left = losses.filter(({ kind, mount }) => kind === "left" || !wasSeen(mount)).map(({ mount }) => mount);
  await stack.record({
    ...(await jobsAgain(stack, lost)),
    sightings: (journal.sightings ?? []).map((last) =>
      lost.has(last.source) ? { source: last.source, content: "empty", identity: NO_IDENTITY } : last,
    ),
    losses: { ...NO_LOSSES, accepted: [...journal.losses.accepted, ...left] },
    attempt: journal.attempt && { ...journal.attempt, wait_ms: 0 },
    repairs: {},
  });
  log.warn(`An operator accepted this loss: ${pending.detail}`);
  return true;
}

/** What a job did to the lost data, such as making its tables, is lost with it. */
async function jobsAgain({ node, paths, journal }: LockedStack, lost: ReadonlySet<string>): Promise<Partial<Journal>> {
  const applied = appliedRelease(journal);
  const release = applied && (await readRelease(node.disk, paths, applied.release).catch(() => undefined));
  if (!applied || !release) return {};
  const emptied = journal.mounts.filter(({ source }) => lost.has(source)).map(({ service }) => service);
  const jobs = release.manifest.jobs.filter((job) =>
    withDependencies(release, [job]).some((name) => emptied.includes(name)),
  );
  if (jobs.length === 0) return {};
  const finished = mapValues(journal.finished, (names) => names.filter((name) => !jobs.includes(name)));
  // A deploy that is under way, or was refused for this loss, runs its own.
  if (journal.intent || journal.losses.deploy.length > 0) return { finished };
  const started_at = node.clock.now();
  return { finished, intent: { ...applied, kind: "deploy", step: "jobs", started_at, order: "", gated: false } };
}
