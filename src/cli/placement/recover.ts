import type { Command } from "commander";
import { inEnv, placementApi } from "../../protocol/routes/placement.ts";
import { print } from "../command.ts";
import { withHub } from "../operator/connect.ts";
import { type PlacementFlags, placementCommand } from "./scope.ts";

export function define(command: Command): void {
  placementCommand(command, "tugd placement recover db --env prod")
    .argument("[stack]", "only this stack's reservations")
    .option("--node <node>", "only this node's reservations")
    .action(async (service: string | undefined, flags: PlacementFlags & { node?: string }) => {
      const body = { service, node: flags.node };
      const result = await withHub(flags, (hub) =>
        hub.call(inEnv(placementApi.recover), { params: { env: flags.env }, body }),
      );
      const lines = result.freed.map((freed) => `Freed the reservation of ${freed.service} on node ${freed.node}.`);
      print(flags, result, lines.join("\n") || "No such reservation is outstanding.");
    });
}
