// The `handoff` commands that work on Terraform's or OpenTofu's states and plans.
import { join, resolve } from "node:path";
import { type Command, Option } from "commander";
import { decodeText } from "../../core/decode.ts";
import { checkStackName } from "../../core/names.ts";
import {
  type Document,
  jsonText,
  parseDocument,
  readDocument,
  readInput,
  refuseIfAny,
  saveDocument,
} from "../../handoff/documents.ts";
import { confirmRelease } from "../../handoff/receipts.ts";
import { type Inventory, isKubernetes, readInventory } from "../../handoff/terraform/inventory.ts";
import { kubernetesInventory, parseManifests, parseScope } from "../../handoff/terraform/kubernetes.ts";
import { FILES, handoffFiles, writeHandoffFolder } from "../../handoff/terraform/prepare.ts";
import { sealTransition } from "../../handoff/terraform/seal.ts";
import { dockerInventory, stateAddresses } from "../../handoff/terraform/state.ts";
import { type Phase, replacedSinceInventory, STATE_EFFECTS, verifyPlan } from "../../handoff/terraform/verify.ts";
import { nodePaths } from "../../platform/config.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { commandLog, type JsonFlag, print, repeatable, runnable, table } from "../command.ts";
import { count } from "../operator/format.ts";
import { usage } from "../usage.ts";

interface InventoryFlags extends JsonFlag {
  readonly stack?: string;
  readonly stateJson?: string;
  readonly address?: string[];
  readonly scope?: string;
  readonly manifests?: string[];
  readonly destination?: string;
}

export function defineInventory(command: Command): void {
  runnable(
    command,
    "tugd handoff inventory --stack shop --state-json state.json --destination inventory.json",
    "tugd handoff inventory --scope scope.yaml --manifests rendered.yaml --destination inventory.json",
  )
    .addOption(new Option("--stack <name>", "Docker: the stack that takes them").conflicts(["scope", "manifests"]))
    .option("--state-json <file>", "the output of `terraform show -json`")
    .addOption(
      new Option("--address <address>", "Docker: only this instance, resource or module (repeatable)")
        .argParser(repeatable)
        .conflicts("scope"),
    )
    .option("--scope <file>", "Kubernetes: the namespace and components, in YAML or JSON")
    .option("--manifests <path>", "Kubernetes: a file or folder of rendered manifests (repeatable)", repeatable)
    .option("--destination <file>", "write the inventory there instead of printing it")
    .action(async (flags: InventoryFlags) => {
      const inventory = await takeInventory(flags);
      if (!flags.destination) return print(flags, inventory, jsonText(inventory).trimEnd());
      await saveDocument(disk, flags.destination, inventory);
      const rows = inventory.objects.map(({ address, import_id }) => [address, import_id]);
      print(flags, inventory, `${table(["ADDRESS", "IMPORT ID"], rows)}\nWrote ${flags.destination}.`);
    });
}

async function takeInventory({ stack, stateJson, address, scope, manifests }: InventoryFlags): Promise<Inventory> {
  const state = stateJson ? await readDocument(disk, stateJson) : undefined;
  if (stack && state) return dockerInventory(checkStackName(stack), state, address);
  if (scope && manifests) {
    const rendered = (await Promise.all(manifests.map(readManifests))).flat();
    return kubernetesInventory(
      parseScope(await readInput(disk, scope), scope),
      rendered,
      state && stateAddresses(state),
    );
  }
  throw usage(
    "An inventory needs a scope and its objects.",
    "Give --stack and --state-json, or --scope and --manifests.",
  );
}

async function readManifests(path: string): Promise<Document[]> {
  if ((await disk.stat(join(path, "/")))?.kind !== "folder") return parseManifests(await readInput(disk, path), path);
  const found: Document[] = [];
  for (const name of await disk.list(path)) {
    const entry = join(path, name);
    const wanted = /\.(ya?ml|json)$/i.test(name) || (await disk.stat(entry))?.kind === "folder";
    if (wanted && !name.startsWith(".")) found.push(...(await readManifests(entry)));
  }
  return found;
}

interface PrepareFlags extends JsonFlag {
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

async function prepare(flags: PrepareFlags): Promise<void> {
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

interface VerifyFlags extends JsonFlag {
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

async function verify(flags: VerifyFlags): Promise<void> {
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

interface SealFlags extends JsonFlag {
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

async function seal(flags: SealFlags): Promise<void> {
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
