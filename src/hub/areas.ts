import type { Area } from "./area.ts";
import { accessArea } from "./auth/area.ts";
import { backupArea } from "./backup/area.ts";
import { fleetArea } from "./fleet/area.ts";
import { dashboardArea } from "./fleet/dashboard.ts";
import { installArea } from "./install/area.ts";
import { metricsArea } from "./metrics/area.ts";
import { placementArea } from "./placement/area.ts";
import { rolloutArea } from "./rollouts/area.ts";
import { vaultArea } from "./secrets/area.ts";
import { tenancyArea } from "./stacks/area.ts";
import { storeArea } from "./store/area.ts";

/** Placement knows its own bearers before the vault is asked. */
export const areas: readonly Area[] = [
  storeArea,
  accessArea,
  tenancyArea,
  fleetArea,
  dashboardArea,
  metricsArea,
  installArea,
  placementArea,
  rolloutArea,
  vaultArea,
  backupArea,
];
