import type { Command } from "commander";
import { Failure } from "../../core/failure.ts";
import { checkStackName } from "../../core/names.ts";
import { printable } from "../../core/text.ts";
import { adopt } from "../../handoff/compose/adopt.ts";
import { projectPaths } from "../../handoff/compose/host-paths.ts";
import { type AdoptionPlan, planAdoption } from "../../handoff/compose/plan.ts";
import { readDocument } from "../../handoff/documents.ts";
import { type Inventory, readInventory } from "../../handoff/terraform/inventory.ts";
import { verified } from "../../handoff/terraform/seal.ts";
import { isManaged, type Stack, viewStack } from "../../node/stack/stack.ts";
import { handoffReceipt } from "../../node/stack/state/paths.ts";
import { commandLog, confirm, print, runnable, stopSignal, table } from "../command.ts";
import type { StackFlags } from "../node/by-hand.ts";
import { nodeOptions, openNode } from "../node/context.ts";

interface Flags extends StackFlags {
  readonly dryRun?: boolean;
  readonly inventory?: string;
  readonly releasePlan?: string;
}

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd adopt shop --dry-run", "tugd adopt shop --inventory inventory.json --yes")
    .argument("<stack>", "the Compose project's name")
    .option("--dry-run", "say what would be taken over, and what the next deploy would recreate")
    .option("--inventory <file>", "also take what Terraform made: from `tugd handoff inventory`")
    .option("--release-plan <file>", "the verified release plan's receipt, to bind into the adoption receipt")
    .option("--yes", "do not ask first")
    .action(run);
}

async function run(name: string, flags: Flags): Promise<void> {
  const { node } = await openNode(flags, commandLog());
  const stack = await viewStack(node, checkStackName(name));
  const { inventory, releasePlanDigest } = await fromTerraform(stack, flags);
  if (isManaged(stack)) return alreadyOwned(name, flags);

  const plan = await planAdoption(stack, inventory);
  const summary = {
    ok: true,
    stack: name,
    services: plan.services,
    data: projectPaths(plan.hostPaths, true),
    notes: plan.notes,
  };
  if (flags.dryRun) return print(flags, { ...summary, adopted: false }, `${describe(plan)}\nNothing was changed.`);

  process.stderr.write(`${printable(describe(plan))}\n`);
  await confirm(flags, `Take over ${name}? No container is touched.`);
  const receipt = await adopt(node, name, plan, { releasePlanDigest, signal: stopSignal() });
  const target = plan.containers.length > 0 ? " What runs now is its rollback target." : "";
  const text = `${name} is adopted.${target} The receipt is ${handoffReceipt(stack.paths, "adoption")}.`;
  print(flags, { ...summary, adopted: true, receipt }, text);
}

async function fromTerraform(
  { node }: Stack,
  flags: Flags,
): Promise<{ inventory?: Inventory; releasePlanDigest?: string }> {
  if (!flags.inventory) {
    if (flags.releasePlan) throw new Failure("USAGE", "--release-plan needs --inventory.");
    return {};
  }
  const inventory = readInventory(await readDocument(node.disk, flags.inventory));
  if (!flags.releasePlan) {
    node.log.warn("Terraform must have let go first, or two owners will fight. --release-plan records its proof.");
    return { inventory };
  }
  const proof = verified(await readDocument(node.disk, flags.releasePlan), { phase: "release", inventory });
  return { inventory, releasePlanDigest: proof.receipt_digest };
}

function alreadyOwned(name: string, flags: Flags): void {
  if (flags.inventory) {
    throw new Failure(
      "HANDOFF_REFUSED",
      `tugd already runs ${name}, so it cannot adopt an inventory under that name.`,
      {
        remedy: "Take the inventory for a stack of another name, or release this one first.",
      },
    );
  }
  print(flags, { ok: true, stack: name, adopted: false, already_owned: true }, `${name} is already tugd's.`);
}

function describe({ services, hostPaths, notes, inventory }: AdoptionPlan): string {
  const fate = { keep: "kept", recreate: "recreated", replace: "replaced" };
  const rows = services.map(({ service, containers, next_deploy, reason }) => [
    service,
    containers.map(({ name }) => name).join(", "),
    reason ? `${fate[next_deploy]}: ${reason}` : fate[next_deploy],
  ]);
  return [
    ...(rows.length > 0 ? [table(["SERVICE", "CONTAINERS", "AT THE NEXT DEPLOY"], rows)] : []),
    ...Object.entries(projectPaths(hostPaths, true)).map(([path, source]) => `./${path} stays at ${source}.`),
    inventory
      ? "Volumes and networks pass as they are: name them as `external` in the Compose file."
      : "Volumes stay attached.",
    ...notes,
  ].join("\n");
}
