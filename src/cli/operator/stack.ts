import type { Command } from "commander";
import { shortSha, someOf } from "../../core/text.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";

export function define(command: Command): void {
  command.addHelpText("after", "\nExample:\n  tugd stack list --env prod");
  operatorCommand(command.command("list"), "tugd stack list", "tugd stack list --env prod")
    .description("List the stacks, each with how it stands on its nodes")
    .option("--env <env>", "only this environment")
    .action(async (flags: OperatorFlags & { readonly env?: string }) => {
      const reply = await withHub(flags, (hub) => hub.call(fleetApi.listStacks, { query: { env: flags.env } }));
      const rows = reply.stacks.map(({ env_id, stack, states, running_shas, published, frozen, rollout }) => [
        env_id,
        stack,
        Object.entries(states)
          .map(([state, nodes]) => `${nodes} ${state}`)
          .join(", ") || "none",
        someOf(running_shas.map(shortSha), 2) || "-",
        [
          !published && "Never published.",
          frozen && "Frozen.",
          rollout && (rollout.state === "halted" ? `Rollout ${rollout.id} halted.` : `In rollout ${rollout.id}.`),
        ]
          .filter(Boolean)
          .join(" "),
      ]);
      const none = "No stacks yet. Publish one with `tugd publish DIR --env ENV`.";
      print(flags, reply, rows.length > 0 ? table(["ENV", "STACK", "NODES", "RUNNING", "DETAIL"], rows) : none);
    });
}
