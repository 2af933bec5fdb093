// `tugd snapshot restore` and `tugd rollback --with-data`: a deploy of the snapshot's release, with the snapshot's data.
import { formatAge } from "../../core/duration.ts";
import { someOf } from "../../core/text.ts";
import { refuseUnderHub } from "../../node/stack/by-hand.ts";
import { restoreSnapshot } from "../../node/stack/data/snapshots/by-hand.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { leftOutNote } from "../../protocol/snapshots.ts";
import { commandLog, confirm } from "../command.ts";
import { runByHand } from "../node/by-hand.ts";
import { openNode } from "../node/context.ts";
import { type ChangeFlags, followChange, planChange, printDryRun } from "../operator/change.ts";
import { withHub } from "../operator/connect.ts";
import { isRemote, type TaskFlags } from "../tasks/open.ts";
import { usage } from "../usage.ts";
import { describe, type Found, findById, findToUndo } from "./find.ts";

export type RestoreFlags = TaskFlags & Omit<ChangeFlags, "env"> & { readonly yes?: boolean };

const USUAL_TIMEOUT = "1h";

export function restoreById(stack: string, id: string, flags: RestoreFlags): Promise<void> {
  return restore(stack, flags, async () => [await findById(flags, stack, id)], false);
}

export async function rollBackWithData(stack: string, flags: RestoreFlags & { readonly to?: string }): Promise<void> {
  if (flags.label) throw usage("With --with-data, each node has a snapshot of its own.", "Name the nodes with --node.");
  const to = flags.to?.toLowerCase();
  if (to !== undefined && !/^[0-9a-f]{4,64}$/.test(to))
    throw usage(`${JSON.stringify(to)} is not a sha.`, `See \`tugd snapshot list ${stack}\`.`);
  await restore(stack, flags, () => findToUndo(flags, stack, to), flags.node === undefined);
}

async function restore(
  stack: string,
  flags: RestoreFlags,
  find: () => Promise<Found[]>,
  isWhole: boolean,
): Promise<void> {
  if (!isRemote(flags)) {
    if (flags.dryRun)
      throw usage("This dry run is the hub's.", `Add --env ENV, or see \`tugd snapshot list ${stack}\`.`);
    await refuseUnderHub((await openNode(flags, commandLog())).node, stack);
    const found = await find();
    await agree(stack, flags, found);
    return runByHand(flags, ({ node }, signal) => restoreSnapshot(node, stack, found[0]?.id ?? "", signal));
  }
  const env = flags.env ?? "";
  const plan = planChange({ ...flags, env, wait: true, timeout: flags.timeout ?? USUAL_TIMEOUT });
  const found = await find();
  await agree(stack, flags, found);
  const snapshots = found.map(({ node_id, id, sha, release_id }) => ({ node_id: node_id ?? "", id, sha, release_id }));
  await withHub(flags, async (hub) => {
    const body = { snapshots, whole_stack: isWhole, dry_run: flags.dryRun };
    const change = await hub.call(stackApi.restoreSnapshots, { params: { env, stack }, body });
    if (flags.dryRun) return printDryRun(flags, change);
    const ids = someOf([...new Set(found.map(({ id }) => id))]);
    await followChange(hub, plan, change, `Restoring ${stack} from the snapshot ${ids}`, { snapshots });
  });
  if (!process.exitCode && !flags.dryRun)
    commandLog().info(
      `The data that was replaced is kept as the newest in \`tugd snapshot list ${stack} --env ${env}\`.`,
    );
}

/** Nothing is destroyed, but customers' writes leave the service. So a script must say yes too. */
async function agree(stack: string, flags: RestoreFlags, found: readonly Found[]): Promise<void> {
  for (const one of found) commandLog().info(`${describe(one)}${leftOutNote(one.left_out)}`);
  if (flags.dryRun) return;
  const age = formatAge(Math.max(...found.map(({ age_ms }) => age_ms)));
  const stakes = `${stack} goes back by ${age}, code and data. What it has written since is kept only as a snapshot.`;
  if (!flags.yes && !process.stdin.isTTY)
    throw usage(`${stakes} There is no terminal to ask on.`, "Nothing was changed. Add --yes.");
  await confirm(flags, `${stakes} Restore it?`);
}
