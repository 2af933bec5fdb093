import type { Area } from "../area.ts";
import { driveRollouts } from "./drive.ts";
import { BEAT_MS, campaign, LEADERSHIP, resign } from "./leader.ts";
import { memberRoutes } from "./member-routes.ts";
import { operatorRoutes } from "./operator-routes.ts";
import { ROLLOUTS_TOPIC } from "./records.ts";
import { abandonRollouts, reviewRollouts } from "./restore.ts";

/** News wakes the leader at once; this is for bakes, deadlines and silence. */
const DRIVE_MS = 1000;

export const rolloutArea: Area = {
  routes: [...memberRoutes, ...operatorRoutes],
  async start(hub) {
    await campaign(hub);
    hub.every("Keeping a leader", { pauseMs: BEAT_MS, topic: LEADERSHIP }, () => campaign(hub));
    hub.every("Driving rollouts", { pauseMs: DRIVE_MS, topic: ROLLOUTS_TOPIC }, () => driveRollouts(hub));
  },
  stop: resign,
  reviewRestore: reviewRollouts,
  onRestored: abandonRollouts,
};
