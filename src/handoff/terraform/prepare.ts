import { dirname, join } from "node:path";
import { Failure } from "../../core/failure.ts";
import { shellWord } from "../../core/shell.ts";
import type { Disk } from "../../platform/disk.ts";
import { jsonText, refuseIfAny, repeated } from "../documents.ts";
import {
  DOCKER_TYPES,
  type Inventory,
  type InventoryObject,
  isDocker,
  KUBERNETES_TYPES,
  leftOut,
  makeInventory,
  parseAddress,
  resourceOf,
  typeOf,
} from "./inventory.ts";
import type { Phase } from "./verify.ts";

export interface Preparation {
  readonly inventory: Inventory;
  /** The inventory's file as it was read: it may have fields of another tool, which its digest covers. */
  readonly inventoryText: string;
  /** Every address in the state, when the state was given. */
  readonly known: readonly string[] | undefined;
  /** An absolute path. */
  readonly folder: string;
  readonly program: string;
  readonly allowUnrelated: boolean;
}

/** The content of each file of a handoff, by name. */
export function handoffFiles(preparation: Preparation): Record<string, string> {
  const { inventory, known } = preparation;
  const { namespace, objects } = inventory;
  refuseIfAny(
    (known ? leftOut(objects, known) : (inventory.left_out ?? [])).map(
      (address) => `${address}: not in scope, but it would be forgotten with ${resourceOf(address)}`,
    ),
    "A resource with `for_each` or `count` is forgotten whole or not at all",
    "Take every instance into the scope, or first move the others to a resource of their own with a `moved` block.",
  );
  // Importing a container plans its replacement, so containers go back another way than what holds the data.
  const containers = objects.filter(({ address }) => typeOf(address) === "docker_container");
  const lasting = objects.filter((object) => !containers.includes(object));
  const docker = objects.some(({ address }) => isDocker(address));
  const parts = { docker, containers: containers.length > 0, lasting: lasting.length > 0 };
  return {
    [FILES.inventory]: preparation.inventoryText,
    [FILES.tfvars]: jsonText({ namespace, ...mapsByKind(objects, docker ? DOCKER_TYPES : KUBERNETES_TYPES) }),
    [FILES.removed]: removedBlocks(objects),
    ...(parts.lasting ? { [FILES.imports]: importBlocks(lasting) } : {}),
    ...(parts.containers ? { [FILES.containerImports]: importBlocks(containers) } : {}),
    ...(parts.containers && parts.lasting
      ? { [FILES.importInventory]: jsonText(makeInventory(namespace, lasting)) }
      : {}),
    [FILES.commands]: runbook({ ...preparation, ...parts, namespace }),
  };
}

export async function writeHandoffFolder(disk: Disk, folder: string, files: Record<string, string>): Promise<void> {
  const existing = await disk.stat(folder);
  if (existing) {
    throw new Failure("HANDOFF_REFUSED", `${folder} ${existing.kind === "link" ? "is a symlink" : "already exists"}.`, {
      remedy: "Name a new folder, so that the files of two handoffs cannot mix.",
    });
  }
  await disk.makeFolder(folder);
  for (const [name, content] of Object.entries(files)) {
    await disk.create(join(folder, name), content, 0o600);
    await disk.sync(join(folder, name));
  }
  for (const path of [folder, dirname(folder)]) await disk.sync(path);
}

function mapsByKind(objects: readonly InventoryObject[], types: Readonly<Record<string, string>>): object {
  const label = (address: string): string => parseAddress(address)?.label ?? address;
  const maps = Object.entries(types).map(([type, kind]) => {
    const ofKind = objects.filter(({ address }) => typeOf(address) === type);
    const ambiguous = repeated(ofKind.map(({ address }) => label(address)));
    const name = (address: string): string => (ambiguous.includes(label(address)) ? address : label(address));
    return [kind, Object.fromEntries(ofKind.map(({ address, import_id }) => [name(address), import_id]))];
  });
  return Object.fromEntries(maps);
}

function removedBlocks(objects: readonly InventoryObject[]): string {
  // `from` takes a bare address, with no instance key.
  const resources = new Set(objects.map(({ address }) => resourceOf(address)));
  return jsonText({ removed: [...resources].map((from) => ({ from, lifecycle: { destroy: false } })) });
}

function importBlocks(objects: readonly InventoryObject[]): string {
  // A string in a .tf.json file is a template.
  const literal = (text: string): string => text.replace(/([$%])\{/g, "$1$1{");
  return jsonText({ import: objects.map(({ address, import_id }) => ({ to: address, id: literal(import_id) })) });
}

export const FILES = {
  inventory: "inventory.json",
  importInventory: "import-inventory.json",
  tfvars: "handoff.tfvars.json",
  removed: "removed.tf.json",
  imports: "import.tf.json",
  containerImports: "import-containers.tf.json",
  commands: "commands.txt",
} as const;

export interface Situation {
  readonly namespace: string;
  readonly folder: string;
  readonly program: string;
  readonly allowUnrelated: boolean;
  readonly docker: boolean;
  readonly containers: boolean;
  /** There are objects that pass as they are: anything but a container. */
  readonly lasting: boolean;
}

const RELEASE_RECEIPT = "agent-release.receipt.json";

/** The commands of each phase, for a person to run in order. */
function runbook(situation: Situation): string {
  const steps = [release, takeOver, giveBack, importAgain, recreateContainers, zeroChange, seal]
    .map((step) => step(situation))
    .filter((lines) => lines.length > 0)
    .map(([title, ...lines], index) => [`## ${index + 1}. ${title}`, ...lines].join("\n"));
  const opening = [
    `# The handoff of ${situation.namespace}. Run one step at a time, in the root module's folder.`,
    "# Add your usual -var and -var-file options. Plans hold secrets: keep them private.",
    "umask 077",
  ];
  return `${[opening.join("\n"), ...steps].join("\n\n")}\n`;
}

function file({ folder }: Situation, name: string): string {
  return shellWord(join(folder, name));
}

/** One chain, so that a pasted block cannot apply a plan that was refused. */
function planAndVerify(situation: Situation, phase: Phase, inventory: string): string {
  const { program, allowUnrelated } = situation;
  const [plan, json, receipt] = ["tfplan", "plan.json", "receipt.json"].map((end) =>
    file(situation, `${phase}.${end}`),
  );
  const options = `--inventory ${file(situation, inventory)} --plan-json ${json} --destination ${receipt}`;
  return [
    `${program} plan -out=${plan}`,
    `${program} show -json ${plan} > ${json}`,
    `tugd handoff verify --phase ${phase} ${options}${allowUnrelated ? " --allow-unrelated" : ""}`,
    ...(phase === "zero-change" ? [] : [`${program} apply ${plan}`]),
  ].join(" &&\n  ");
}

function release(situation: Situation): string[] {
  return [
    "release: the state forgets the objects, and nothing is destroyed",
    `${situation.program} apply -refresh-only`,
    `# Take the resources that ${FILES.removed} names out of the configuration, and keep them for the way back.`,
    `cp ${file(situation, FILES.removed)} tugd-removed.tf.json`,
    planAndVerify(situation, "release", FILES.inventory),
  ];
}

function takeOver(situation: Situation): string[] {
  if (!situation.docker) return ["The new owner takes over", "# Start it only now: two owners must never overlap."];
  return [
    "tugd takes over, on the node",
    `tugd adopt ${situation.namespace} --inventory ${file(situation, FILES.inventory)} --release-plan ${file(situation, "release.receipt.json")}`,
    "# Then apply or publish the stack, with these volumes and networks as `external` in its Compose file.",
  ];
}

function giveBack(situation: Situation): string[] {
  if (!situation.docker) {
    return ["The way back: the new owner lets go", `# Save its release receipt in this folder as ${RELEASE_RECEIPT}.`];
  }
  return [
    "The way back: tugd lets go, on the node",
    `tugd handoff release ${situation.namespace} --destination ${file(situation, RELEASE_RECEIPT)}`,
  ];
}

/** Starts a chain, so that a pasted block cannot take the objects back from an owner that has not let go. */
function onceReleased(situation: Situation): string {
  return `grep '"reconciliation_released" *: *true' ${file(situation, RELEASE_RECEIPT)} &&`;
}

function importAgain(situation: Situation): string[] {
  const { containers, lasting } = situation;
  if (!lasting) return [];
  return [
    "import: the state takes the objects back as they are",
    `# Put the resources back into the configuration${containers ? ", except the containers" : ""}.`,
    "rm tugd-removed.tf.json",
    `cp ${file(situation, FILES.imports)} tugd-import.tf.json`,
    onceReleased(situation),
    planAndVerify(situation, "import", containers ? FILES.importInventory : FILES.inventory),
  ];
}

function recreateContainers(situation: Situation): string[] {
  const { containers, namespace, program } = situation;
  if (!containers) return [];
  return [
    "The containers are created anew, on the same volumes",
    "# If tugd never deployed, the old ones still run. To keep those instead, give each `ignore_changes = all`",
    `# and import them with ${FILES.containerImports}.`,
    "# Put the containers back into the configuration. Never run `down` with --volumes.",
    "# This stops unless the engine has the stack. If the node is another machine, run `down` there and apply here.",
    "rm -f tugd-removed.tf.json",
    onceReleased(situation),
    `docker ps --all --quiet --filter label=com.docker.compose.project=${namespace} | grep . &&`,
    `docker compose -p ${namespace} down &&`,
    `${program} apply`,
  ];
}

function zeroChange(situation: Situation): string[] {
  return [
    "zero-change: the configuration, the state and the objects agree",
    "rm -f tugd-import.tf.json",
    `${situation.program} apply -refresh-only`,
    planAndVerify(situation, "zero-change", FILES.inventory),
  ];
}

function seal(situation: Situation): string[] {
  const options = {
    inventory: FILES.inventory,
    "release-plan": "release.receipt.json",
    "rollback-plan": "zero-change.receipt.json",
    "release-receipt": RELEASE_RECEIPT,
    destination: "transition.receipt.json",
  };
  const words = Object.entries(options).map(([flag, name]) => `--${flag} ${file(situation, name)}`);
  return ["seal: one receipt for the round trip", `tugd handoff seal ${words.join(" ")}`];
}
