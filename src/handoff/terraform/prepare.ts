import { dirname, join } from "node:path";
import { Failure } from "../../core/failure.ts";
import type { Disk } from "../../platform/disk.ts";
import { jsonText, refuseIfAny, repeated } from "../documents.ts";
import { DOCKER_TYPES, isDocker, KUBERNETES_TYPES, parseAddress, resourceOf, typeOf } from "./address.ts";
import { type Inventory, type InventoryObject, leftOut, makeInventory } from "./inventory.ts";
import { FILES, runbook } from "./runbook.ts";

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
