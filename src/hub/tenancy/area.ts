import type { Area } from "../area.ts";

export const tenancyArea: Area = { routes: [] };
