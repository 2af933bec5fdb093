import type { Command } from "commander";
import { stringify } from "yaml";
import { inEnv, placementApi } from "../../protocol/routes/placement.ts";
import { print } from "../command.ts";
import { withHub } from "../operator/connect.ts";
import { type PlacementFlags, placementCommand } from "./scope.ts";

export function define(command: Command): void {
  placementCommand(command, "tugd placement show --env prod > plan.yaml").action(async (flags: PlacementFlags) => {
    const { plan } = await withHub(flags, (hub) => hub.call(inEnv(placementApi.list), { params: { env: flags.env } }));
    print(flags, plan, stringify(plan).trimEnd());
  });
}
