import { messageOf } from "../../core/failure.ts";
import type { Module } from "../hub.ts";
import { afterReview } from "../reconcile/review-gate.ts";
import { rewindWaits } from "./deadlines.ts";
import { driveLockstep } from "./drive-lockstep.ts";
import { driveWaves } from "./drive-waves.ts";
import { BEAT_MS, campaign, heldTerm, LEADERSHIP, presentTerm, resign } from "./leader.ts";
import { transact } from "./log.ts";
import { memberRoutes } from "./member-routes.ts";
import { operatorRoutes } from "./operator-routes.ts";
import { openRollouts, ROLLOUTS_TOPIC } from "./records.ts";
import { subjectOf } from "./subject.ts";

const MAX_REST_MS = 2000;

/** One step of every open rollout, if this hub leads. All that it needs is in the database, so any hub can go on. */
export const driveRollouts = afterReview(async (hub): Promise<"idle" | undefined> => {
  const term = heldTerm(hub);
  if (term === undefined) return undefined;
  const rollouts = await openRollouts(hub.db);
  if (rollouts.length === 0) return "idle";
  const beganMs = hub.clock.elapsed();
  for (const open of rollouts) {
    await transact(hub, open, async (tx, rollout) => {
      if (rollout.ended_at !== null || term !== (await presentTerm(tx.db))) return;
      await rewindWaits(tx, rollout);
      if (rollout.outcome) return subjectOf(rollout).settle(hub, tx, rollout);
      return rollout.kind === "waves" ? driveWaves(hub, tx, rollout) : driveLockstep(hub, tx, rollout, term);
    }).catch((error) => hub.log.warn(`Rollout ${open.id} could not be moved on: ${messageOf(error)}`));
  }
  // A large wave reports without pause, and the hub has its nodes to serve as well.
  await hub.clock
    .sleep(Math.min(MAX_REST_MS, 3 * (hub.clock.elapsed() - beganMs)), hub.stopping)
    .catch(() => undefined);
  return undefined;
});

/** News wakes the leader at once; this is for bakes, deadlines and silence. */
const DRIVE_MS = 1000;

export const rolloutsModule: Module = {
  routes: [...memberRoutes, ...operatorRoutes],
  async start(hub) {
    await campaign(hub);
    hub.every("Keeping a leader", { pauseMs: BEAT_MS, topic: LEADERSHIP }, () => campaign(hub));
    hub.every("Driving rollouts", { pauseMs: DRIVE_MS, topic: ROLLOUTS_TOPIC }, () => driveRollouts(hub));
  },
  stop: resign,
};
