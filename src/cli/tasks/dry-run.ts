// The dry run of a command that changes something by a task. The hub answers it, and asks no node.
import type { Command } from "commander";
import { previewTask } from "../../protocol/routes/tasks.ts";
import { type ChangingTask, failureIn } from "../../protocol/tasks.ts";
import { withHub } from "../operator/connect.ts";
import { usage } from "../usage.ts";
import { printAnswers } from "./each.ts";
import { isRemote, type TaskFlags } from "./open.ts";

export function withDryRun(command: Command): Command {
  return command.option("--dry-run", "with --env: show what it would do on which nodes, and change nothing");
}

export async function showDryRun(flags: TaskFlags, task: ChangingTask): Promise<void> {
  if (!isRemote(flags)) throw usage("This dry run is the hub's.", "Add --env ENV.");
  const query = {
    kind: task.kind,
    service: task.kind === "restart" ? task.service : undefined,
    stop: task.kind === "pause" ? task.stop : undefined,
    nodes: flags.node?.join(","),
  };
  const params = { env: flags.env ?? "", stack: task.stack };
  const { nodes } = await withHub(flags, (hub) => hub.call(previewTask, { params, query }));
  const answers = nodes.map(({ node_id, effect, refusal }) => ({
    nodeId: node_id,
    result: { effect },
    failure: refusal && failureIn(refusal),
  }));
  const lines = nodes.flatMap(({ node_id, effect }) => (effect ? `${node_id}: ${effect}` : []));
  printAnswers(flags, answers, [...lines, "Nothing was changed."].join("\n"), { dry_run: true });
}
