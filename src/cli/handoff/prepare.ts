import { join, resolve } from "node:path";
import { type Command, Option } from "commander";
import { decodeText } from "../../core/decode.ts";
import { parseDocument, readDocument, readInput } from "../../handoff/documents.ts";
import { isKubernetes } from "../../handoff/terraform/address.ts";
import { readInventory } from "../../handoff/terraform/inventory.ts";
import { handoffFiles, writeHandoffFolder } from "../../handoff/terraform/prepare.ts";
import { FILES } from "../../handoff/terraform/runbook.ts";
import { stateAddresses } from "../../handoff/terraform/state.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { commandLog, type JsonFlag, print, runnable } from "../command.ts";

interface Flags extends JsonFlag {
  readonly inventory: string;
  readonly destination: string;
  readonly stateJson?: string;
  readonly program: string;
  readonly allowUnrelated?: boolean;
}

export function definePrepare(command: Command): void {
  runnable(command, "tugd handoff prepare --inventory inventory.json --destination ../shop-handoff")
    .requiredOption("--inventory <file>", "from `tugd handoff inventory`")
    .requiredOption("--destination <folder>", "a folder that does not exist yet")
    .option("--state-json <file>", "check against this state that no resource is only partly in scope")
    .addOption(
      new Option("--program <name>", "what the commands call").choices(["terraform", "tofu"]).default("terraform"),
    )
    .option("--allow-unrelated", "write the commands for a state that holds other resources too")
    .action(prepare);
}

async function prepare(flags: Flags): Promise<void> {
  const inventoryText = decodeText(await readInput(disk, flags.inventory));
  const inventory = readInventory(parseDocument(inventoryText, flags.inventory));
  const known = flags.stateJson ? stateAddresses(await readDocument(disk, flags.stateJson)) : undefined;
  const folder = resolve(flags.destination);
  const { program, allowUnrelated = false } = flags;
  const files = handoffFiles({ inventory, inventoryText, known, folder, program, allowUnrelated });
  await writeHandoffFolder(disk, folder, files);
  if (!known && inventory.objects.some(({ address }) => isKubernetes(address))) {
    commandLog().info("A `removed` block forgets every instance of its resource: --state-json checks for others.");
  }
  const names = Object.keys(files);
  print(
    flags,
    { folder, files: names, inventory_digest: inventory.inventory_digest },
    `Wrote ${names.join(", ")}.\nFollow ${join(folder, FILES.commands)}.`,
  );
}
