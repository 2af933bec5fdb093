import type { Command } from "commander";
import { hubPath } from "../../platform/hub/operator.ts";
import { type History, historySchema } from "../../protocol/fleet.ts";
import { print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { age, reason, shaCell } from "./format.ts";

export function define(command: Command): void {
  operatorCommand(command, "tugd history shop --env prod")
    .argument("<stack>", "the stack's name")
    .requiredOption("--env <env>", "its environment")
    .action(async (stack: string, flags: OperatorFlags & { readonly env: string }) => {
      const path = hubPath`/v1/envs/${flags.env}/stacks/${stack}/history`;
      const history = await withHub(flags, (hub) => hub.call("GET", path, { reply: historySchema }));
      const rows = history.changes.map((change) => [
        String(change.generation),
        age(history.now, change.at),
        change.kind,
        shaCell(change.sha),
        change.actor,
        `${change.succeeded}/${change.node_count}`,
        failuresOf(change),
      ]);
      print(flags, history, table(["GEN", "AGE", "CHANGE", "SHA", "BY", "DONE", "FAILED"], rows));
    });
}

function failuresOf({ failed, failures: [first] }: History["changes"][number]): string {
  return first ? `${first.node_id}${failed > 1 ? ` and ${failed - 1} more` : ""}: ${reason(first)}` : "";
}
