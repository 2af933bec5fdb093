import { type Command, Option } from "commander";
import { readDocument, refuseIfAny, saveDocument } from "../../handoff/documents.ts";
import { readInventory } from "../../handoff/terraform/inventory.ts";
import { type Phase, replacedSinceInventory, STATE_EFFECTS, verifyPlan } from "../../handoff/terraform/verify.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { commandLog, type JsonFlag, print, runnable } from "../command.ts";
import { count } from "../operator/format.ts";

interface Flags extends JsonFlag {
  readonly phase: Phase;
  readonly inventory: string;
  readonly planJson: string;
  readonly destination?: string;
  readonly allowUnrelated?: boolean;
}

export function defineVerify(command: Command): void {
  runnable(command, "tugd handoff verify --phase release --inventory inventory.json --plan-json plan.json")
    .addOption(
      new Option("--phase <phase>", "what the plan must do").choices(Object.keys(STATE_EFFECTS)).makeOptionMandatory(),
    )
    .requiredOption("--inventory <file>", "from `tugd handoff inventory`")
    .requiredOption("--plan-json <file>", "the output of `terraform show -json PLANFILE`")
    .option("--destination <file>", "write the receipt there too")
    .option("--allow-unrelated", "accept other resources of a shared state, as plain no-ops")
    .action(verify);
}

async function verify(flags: Flags): Promise<void> {
  const expected = { ...flags, inventory: readInventory(await readDocument(disk, flags.inventory)) };
  const plan = await readDocument(disk, flags.planJson);
  const receipt = verifyPlan(plan, expected);
  const replaced = replacedSinceInventory(plan, expected);
  const remedy = "Take the inventory again before you go on.";
  // Once the state has forgotten an object, its inventory cannot be taken again.
  if (flags.phase === "release") refuseIfAny(replaced, "These have another id than in the inventory", remedy);
  for (const address of replaced) commandLog().warn(`${address} has another id than in the inventory. ${remedy}`);
  if (flags.destination) await saveDocument(disk, flags.destination, receipt);
  const objects = count(receipt.object_count, "object");
  print(
    flags,
    receipt,
    `The ${flags.phase} plan passes: ${objects}, ${receipt.state_effect}.\n${receipt.receipt_digest}`,
  );
}
