import type { Command } from "commander";
import { formatAge } from "../../core/duration.ts";
import { formatBytes, shortSha } from "../../core/text.ts";
import { leftOutNote, listedSnapshotSchema } from "../../protocol/snapshots.ts";
import { confirmForGood, print, table } from "../command.ts";
import { showDryRun, withDryRun } from "../tasks/dry-run.ts";
import { askAll, hasRelease, printAnswers, tellFailure } from "../tasks/each.ts";
import { isRemote, type TaskFlags, taskCommand } from "../tasks/open.ts";
import { askForLists, describe, type Found, findById, snapshotsIn } from "./find.ts";
import type { RestoreFlags } from "./restore.ts";

export function define(command: Command): void {
  command.addHelpText("after", "\nExample:\n  tugd snapshot list shop --env prod");
  const about = (name: string, summary: string, id = ""): Command =>
    taskCommand(command.command(name), `tugd snapshot ${name} shop${id}`, `tugd snapshot ${name} shop${id} --env prod`)
      .description(summary)
      .argument("<stack>", "the stack's name");
  const aboutOne = (name: string, summary: string): Command =>
    about(name, summary, " 20260131-093000")
      .argument("<id>", "from `tugd snapshot list`")
      .option("--yes", "do not ask");
  withDryRun(about("create", "Copy a stack's data as of one instant")).action(create);
  about("list", "List a stack's snapshots").action(list);
  withDryRun(aboutOne("restore", "Bring back a snapshot's code and data; what that replaces becomes a snapshot"))
    .option("--wait", "wait until it is healthy, as it always does")
    .action(async (stack: string, id: string, flags: RestoreFlags) =>
      (await import("./restore.ts")).restoreById(stack, id, flags),
    );
  aboutOne("delete", "Delete a snapshot").action(remove);
}

async function create(stack: string, flags: TaskFlags): Promise<void> {
  if (flags.dryRun) return showDryRun(flags, { kind: "snapshot-create", stack });
  const answers = await askAll(flags, { kind: "snapshot-create", stack }, listedSnapshotSchema, hasRelease);
  const lines = answers.flatMap(({ nodeId, result }) =>
    result
      ? `${nodeId ?? stack}: Took the snapshot ${result.id} (${formatBytes(result.bytes)}).${leftOutNote(result.left_out)}`
      : [],
  );
  const [only, other] = answers;
  if (isRemote(flags)) return printAnswers(flags, answers, lines.join("\n"), other ? {} : { id: only?.result?.id });
  if (only?.failure) throw only.failure;
  print(flags, { ok: true, ...only?.result }, lines.join("\n"));
}

function why({ kind, before_sha, pinned }: Found): string {
  if (kind === "replaced") return "what a restore or a move replaced; kept until it is deleted";
  if (before_sha === null) return "on request";
  return `before ${shortSha(before_sha)}${pinned ? ", which failed; kept until a later release has lasted" : ""}`;
}

async function list(stack: string, flags: TaskFlags): Promise<void> {
  const answers = await askForLists(flags, stack);
  if (answers.every(({ failure }) => failure)) throw answers[0]?.failure;
  const snapshots = snapshotsIn(answers);
  const first = isRemote(flags) ? 0 : 1;
  const rows = snapshots.map((one) =>
    [
      ...[one.node_id ?? "", one.id, formatAge(one.age_ms), one.sha ? shortSha(one.sha) : "-", formatBytes(one.bytes)],
      [why(one), one.left_out.length > 0 && `leaves out ${one.left_out.join(", ")}`].filter(Boolean).join("; "),
    ].slice(first),
  );
  const header = ["NODE", "ID", "AGE", "RELEASE", "SIZE", "TAKEN"].slice(first);
  const none = `${stack} has no snapshots. \`tugd snapshot create\` takes one.`;
  print(flags, { snapshots }, rows.length > 0 ? table(header, rows) : none);
  for (const { nodeId, failure } of answers) if (failure) tellFailure(nodeId, failure);
}

async function remove(stack: string, id: string, flags: TaskFlags & { readonly yes?: boolean }): Promise<void> {
  const found = await findById(flags, stack, id);
  const only = found.kind === "replaced" ? " It is the only copy of what a restore or a move replaced." : "";
  await confirmForGood(flags, `${describe(found)}${only} This deletes it.`, "Go on?");
  const where = found.node_id === null ? flags : { ...flags, node: [found.node_id] };
  const [answer] = await askAll(where, { kind: "snapshot-delete", stack, id }, listedSnapshotSchema);
  if (answer?.failure) throw answer.failure;
  print(flags, { ok: true, id, node_id: found.node_id }, `${found.node_id ?? stack}: Deleted the snapshot ${id}.`);
}
