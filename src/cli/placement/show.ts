import type { Command } from "commander";
import { stringify } from "yaml";
import type { Plan } from "../../protocol/placement/plan.ts";
import { print } from "../command.ts";
import { withHub } from "../operator/connect.ts";
import { deploymentsPath, type PlacementFlags, placementCommand } from "./scope.ts";

export function define(command: Command): void {
  placementCommand(command, "tugd placement show --env prod > plan.yaml").action(async (flags: PlacementFlags) => {
    const { plan } = await withHub(flags, (hub) => hub.call<{ plan: Plan }>("GET", deploymentsPath(flags)));
    print(flags, plan, stringify(plan).trimEnd());
  });
}
