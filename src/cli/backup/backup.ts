import type { Command } from "commander";
import { formatAge } from "../../core/duration.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { formatBytes, shortSha } from "../../core/text.ts";
import { listBackups } from "../../node/stack/backup/contents.ts";
import { utc } from "../../protocol/runs.ts";
import { backupListSchema, backupResultSchema, type ListedBackup, shortId } from "../../protocol/stack-backup.ts";
import type { TaskOf } from "../../protocol/tasks.ts";
import { print, table } from "../command.ts";
import { showDryRun, withDryRun } from "../tasks/dry-run.ts";
import { askAll, hasRelease, printAnswers, tellFailure } from "../tasks/each.ts";
import { isRemote, resultOf, type TaskFlags, taskCommand, withPlaces } from "../tasks/open.ts";
import { type RepositoryFlags, repositoryOption, withRepository } from "./direct.ts";
import { defineRestore } from "./restore.ts";

export function define(command: Command): void {
  command.addHelpText("after", "\nExample:\n  tugd backup create shop --env prod");
  taskCommand(withDryRun(command.command("create")), "tugd backup create shop", "tugd backup create shop --env prod")
    .description("Take a backup now")
    .argument("<stack>", "the stack's name")
    .action((stack: string, flags: TaskFlags) => run(flags, { kind: "backup-create", stack }));
  taskCommand(command.command("list"), "tugd backup list shop", "tugd backup list shop --env prod --node db-2")
    .description("List a stack's backups, from every node")
    .argument("<stack>", "the stack's name")
    .addOption(repositoryOption())
    .action(list);
  taskCommand(withDryRun(command.command("verify")), "tugd backup verify shop", "tugd backup verify shop --env prod")
    .description("Prove a backup: restore it apart from the stack, and run the health checks on it")
    .argument("<stack>", "the stack's name")
    .argument("[id]", "the backup (default: the node's latest)")
    .action((stack: string, id: string | undefined, flags: TaskFlags) =>
      run(flags, { kind: "backup-verify", stack, id }),
    );
  defineRestore(command.command("restore"));
}

async function run(flags: TaskFlags, task: TaskOf<"backup-create" | "backup-verify">): Promise<void> {
  if (flags.dryRun) return showDryRun(flags, task);
  const word = task.kind === "backup-create" ? "Backed up." : "Proven.";
  if (!isRemote(flags)) {
    const [done] = await withPlaces(flags, task, (places) =>
      Promise.all(places.map((one) => resultOf(one, task, backupResultSchema))),
    );
    return print(flags, { ok: true, ...done }, `${task.stack}: ${word} ${done?.detail}`);
  }
  const answers = await askAll(flags, task, backupResultSchema, hasRelease);
  const lines = answers.flatMap(({ nodeId, result }) => (result ? `${nodeId}: ${word} ${result.detail}` : []));
  printAnswers(flags, answers, lines.join("\n"), answers.length === 1 ? { id: answers[0]?.result?.id } : {});
}

async function list(stack: string, flags: TaskFlags & RepositoryFlags): Promise<void> {
  const backups = flags.repository
    ? await withRepository(flags.repository, (repository) => listBackups(repository, stack))
    : await fromNodes(stack, flags);
  const rows = backups.map(({ id, taken_at, env_id, node, sha, bytes }) => [
    ...[shortId(id), utc(taken_at), formatAge(Math.max(0, Date.now() - taken_at))],
    ...[env_id ?? "-", node, shortSha(sha), formatBytes(bytes)],
  ]);
  const none = `No backups yet. \`tugd backup create ${stack}\` takes one.`;
  print(flags, { backups }, rows.length > 0 ? table(["ID", "TAKEN", "AGE", "ENV", "NODE", "SHA", "SIZE"], rows) : none);
}

/** Nodes mostly share a repository, but a folder is each one's own. */
async function fromNodes(stack: string, flags: TaskFlags): Promise<ListedBackup[]> {
  const answers = await askAll(flags, { kind: "backup-list", stack }, backupListSchema).catch((error: unknown) => {
    if (!isFailure(error, "STACK_UNKNOWN") || !isRemote(flags)) throw error;
    throw new Failure(error.code, error.message, { remedy: "Name a node that is to read its repository with --node." });
  });
  const failed = answers.flatMap(({ nodeId, failure }) => (failure ? { nodeId, failure } : []));
  if (failed.length === answers.length) throw failed[0]?.failure;
  for (const { nodeId, failure } of failed) tellFailure(nodeId, failure);
  const all = new Map(answers.flatMap(({ result }) => result?.backups ?? []).map((backup) => [backup.id, backup]));
  return [...all.values()].sort((a, b) => a.taken_at - b.taken_at);
}
