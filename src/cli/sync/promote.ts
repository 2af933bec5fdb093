import type { Command } from "commander";
import { shortSha } from "../../core/text.ts";
import { shortCommit } from "../../protocol/commit-text.ts";
import { syncApi } from "../../protocol/routes/sync.ts";
import {
  type ChangeFlags,
  changeInput,
  dryRunOption,
  followChange,
  planChange,
  printDryRun,
  withTargetFlags,
} from "../operator/change.ts";
import { operatorCommand, withHub } from "../operator/connect.ts";
import { tellPins } from "../operator/pins.ts";
import { parseReplicas } from "../operator/publish.ts";
import { lockstepOptions, waveOptions } from "../rollout/flags.ts";

interface Flags extends Omit<ChangeFlags, "env"> {
  readonly from: string;
  readonly to: string;
  readonly allNodes?: boolean;
  readonly allowRollback?: boolean;
  readonly replicas?: number;
  readonly now?: boolean;
}

/** The hub copies the bundle meanwhile. */
const TIMEOUT_MS = 30 * 60_000;

export function define(command: Command): void {
  command
    .argument("<stack>", "the stack's name")
    .requiredOption("--from <env>", "where it is healthy")
    .requiredOption("--to <env>", "where it is to run, with that environment's vars and secrets");
  withTargetFlags(command)
    .option("--all-nodes", "to the whole environment (default: where the stack is; at first, everywhere)")
    .option("--replicas <count>", "only to this many of the selected nodes", parseReplicas)
    .option("--allow-rollback", "although its commit is older than the one that runs there")
    .option("--now", "do not wait for a window")
    .addOption(dryRunOption())
    .action(run);
  operatorCommand(
    lockstepOptions(waveOptions(command)),
    "tugd promote shop --from staging --to prod --wait",
    "tugd promote shop --from staging --to prod --waves 1,100% --bake 5m",
  );
}

async function run(stack: string, flags: Flags): Promise<void> {
  const plan = planChange({ ...flags, env: flags.to });
  const { from, allNodes: all_nodes, allowRollback: allow_rollback, replicas, now } = flags;
  await withHub(flags, async (hub) => {
    const input = changeInput(plan, stack, { from, all_nodes, allow_rollback, replicas, now, dry_run: flags.dryRun });
    const { sha, commit, ...change } = await hub.call(syncApi.promote, { ...input, timeoutMs: TIMEOUT_MS });
    if (flags.dryRun) return printDryRun(flags, change);
    const what = `${shortSha(sha)}${commit ? ` (commit ${shortCommit(commit)})` : ""}`;
    await followChange(hub, plan, change, `Promoted ${stack} ${what} of ${from}`, { sha, commit, from });
    if (plan.wait) await tellPins(hub, flags.to, stack);
  });
}
