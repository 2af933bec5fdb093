import type { Command } from "commander";
import type { History } from "../../protocol/fleet.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { age, reason, shaCell } from "./format.ts";

export function define(command: Command): void {
  operatorCommand(command, "tugd history shop --env prod")
    .argument("<stack>", "the stack's name")
    .requiredOption("--env <env>", "its environment")
    .action(async (stack: string, flags: OperatorFlags & { readonly env: string }) => {
      const history = await withHub(flags, (hub) => hub.call(fleetApi.history, { params: { env: flags.env, stack } }));
      const rows = history.changes.map((change) => [
        String(change.generation),
        age(history.now, change.at),
        kindOf(change),
        shaCell(change.sha),
        change.actor,
        `${change.succeeded}/${change.node_count}`,
        failuresOf(change),
      ]);
      print(flags, history, table(["GEN", "AGE", "CHANGE", "SHA", "BY", "DONE", "FAILED"], rows));
    });
}

function failuresOf({ failures: [first], ...change }: History["changes"][number]): string {
  const failed = change.failed + (change.back?.failed ?? 0);
  return first ? `${first.node_id}${failed > 1 ? ` and ${failed - 1} more` : ""}: ${reason(first)}` : "";
}

function kindOf({ kind, rollout_id, outcome, back }: History["changes"][number]): string {
  const returned = back ? `, ${back.succeeded}/${back.node_count} back` : "";
  if (rollout_id) return `${kind} (${rollout_id}, ${outcome ?? "open"}${returned})`;
  return kind === "rollout" ? "back from a rollout" : kind;
}
