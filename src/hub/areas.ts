import { accessArea } from "./access/area.ts";
import type { Area } from "./area.ts";
import { backupArea } from "./backup/area.ts";
import { dashboardArea } from "./dashboard/area.ts";
import { fleetArea } from "./fleet/area.ts";
import { installArea } from "./install/area.ts";
import { metricsArea } from "./metrics/area.ts";
import { placementArea } from "./placement/area.ts";
import { previewArea } from "./preview/area.ts";
import { rolloutArea } from "./rollout/area.ts";
import { storeArea } from "./store/area.ts";
import { tenancyArea } from "./tenancy/area.ts";
import { vaultArea } from "./vault/area.ts";

/** Placement narrows a change before a rollout takes it, and knows its own bearers before the vault is asked. */
export const areas: readonly Area[] = [
  storeArea,
  accessArea,
  tenancyArea,
  fleetArea,
  dashboardArea,
  metricsArea,
  previewArea,
  installArea,
  placementArea,
  rolloutArea,
  vaultArea,
  backupArea,
];
