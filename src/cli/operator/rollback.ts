import type { Command } from "commander";
import { shortSha, someOf } from "../../core/text.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import type { RestoreFlags } from "../snapshots/restore.ts";
import { usage } from "../usage.ts";
import { changeInput, dryRunOption, followChange, planChange, printDryRun, withTargetFlags } from "./change.ts";
import { operatorCommand, withHub } from "./connect.ts";

type Flags = RestoreFlags & { readonly to?: string; readonly withData?: boolean };

export function define(command: Command): void {
  operatorCommand(
    withTargetFlags(command.option("--env <env>", "the environment")).argument("<stack>", "the stack's name"),
    "tugd rollback shop --env prod --wait",
    "tugd rollback shop --env prod --to 3f9c2a71be04",
    "tugd rollback shop --env prod --with-data",
  )
    .option("--to <sha>", "a sha from `tugd history` (default: undo the last publish or `var set`)")
    .option(
      "--with-data",
      "bring back the data too, from the snapshot before that release; without --env, on this host",
    )
    .addOption(dryRunOption())
    .option("--yes", "with --with-data: do not ask")
    .option("--config <file>", "without --env: the node's config")
    .option("--state-dir <dir>", "without --env: the node's state folder")
    .action(async (stack: string, flags: Flags) => {
      if (!flags.withData) return rollBack(stack, flags);
      await (await import("../tasks/open.ts")).refuseOnLaptop(command);
      await (await import("../snapshots/restore.ts")).rollBackWithData(stack, flags);
    });
}

async function rollBack(stack: string, { env, ...flags }: Flags): Promise<void> {
  if (env === undefined)
    throw usage(
      "A rollback of the code alone needs --env.",
      "Add --env ENV. On a host with no hub, `tugd apply --allow-rollback` the earlier folder, or add --with-data.",
    );
  const plan = planChange({ ...flags, env });
  await withHub(flags, async (hub) => {
    const change = await hub.call(
      stackApi.rollback,
      changeInput(plan, stack, { to: flags.to?.toLowerCase(), dry_run: flags.dryRun }),
    );
    if (flags.dryRun) return printDryRun(flags, change);
    const shas = [...new Set(change.nodes.flatMap((node) => node.sha ?? []))];
    const to = shas.length > 0 ? ` to ${someOf(shas.map(shortSha))}` : "";
    await followChange(hub, plan, change, `Rolling ${stack} back${to}`, { sha: shas.length === 1 ? shas[0] : null });
  });
}
