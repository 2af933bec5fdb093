import type { Command } from "commander";
import { readDocument, saveDocument } from "../../handoff/documents.ts";
import { confirmRelease } from "../../handoff/receipts.ts";
import { readInventory } from "../../handoff/terraform/inventory.ts";
import { sealTransition } from "../../handoff/terraform/seal.ts";
import { nodePaths } from "../../platform/config.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { commandLog, type JsonFlag, print, runnable } from "../command.ts";

interface Flags extends JsonFlag {
  readonly inventory: string;
  readonly releasePlan: string;
  readonly rollbackPlan: string;
  readonly releaseReceipt: string;
  readonly destination?: string;
  readonly stateDir?: string;
  readonly allowUnrelated?: boolean;
}

export function defineSeal(command: Command): void {
  runnable(
    command,
    "tugd handoff seal --inventory inventory.json --release-plan release.receipt.json \\",
    "  --rollback-plan zero-change.receipt.json --release-receipt agent-release.receipt.json",
  )
    .requiredOption("--inventory <file>", "from `tugd handoff inventory`")
    .requiredOption("--release-plan <file>", "the release plan's receipt, or its JSON")
    .requiredOption("--rollback-plan <file>", "the zero-change plan's receipt, or its JSON")
    .requiredOption("--release-receipt <file>", "from `tugd handoff release`")
    .option("--destination <file>", "write the transition receipt there too")
    .option("--allow-unrelated", "as for `verify`, when a plan's JSON is given")
    .option("--state-dir <dir>", "on the node: its state folder (TUGD_STATE_DIR; default /var/lib/tugd)")
    .action(seal);
}

async function seal(flags: Flags): Promise<void> {
  const releaseReceipt = await readDocument(disk, flags.releaseReceipt);
  const receipt = sealTransition({
    inventory: readInventory(await readDocument(disk, flags.inventory)),
    releasePlan: await readDocument(disk, flags.releasePlan),
    rollbackPlan: await readDocument(disk, flags.rollbackPlan),
    releaseReceipt,
    allowUnrelated: flags.allowUnrelated,
  });
  if (!(await confirmRelease(disk, nodePaths(flags).stateDir, releaseReceipt))) {
    commandLog().info("Only on the stack's node can `seal` check that it has not been adopted again since.");
  }
  if (flags.destination) await saveDocument(disk, flags.destination, receipt);
  print(flags, receipt, `The transition is sealed.\n${receipt.receipt_digest}`);
}
