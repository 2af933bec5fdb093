import { z } from "zod";
import { byCodePoint } from "../../core/canonical-json.ts";
import { checkDigest, DIGEST, type Document, digestOf, refuseIfAny, repeated, shaped } from "../documents.ts";
import { isDocker, isKubernetes, parseAddress, resourceOf, typeOf } from "./address.ts";

const SCHEMA_VERSION = "tugd.handoff-inventory.v1";

const objectSchema = z.object({ address: z.string(), import_id: z.string().min(1), render_digest: z.string() });

const inventorySchema = z.object({
  schema_version: z.literal(SCHEMA_VERSION),
  namespace: z.string().regex(/^[a-z0-9][a-z0-9_.-]*$/i),
  objects: z.array(objectSchema),
  /** Instances that share a resource block with an object, and that the scope left out. */
  left_out: z.array(z.string()).optional(),
  inventory_digest: z.string().regex(DIGEST),
});

export type InventoryObject = z.infer<typeof objectSchema>;
export type Inventory = z.infer<typeof inventorySchema>;

/** Sorts and seals. `known` is every address in the state, where the state is at hand. */
export function makeInventory(
  namespace: string,
  objects: readonly InventoryObject[],
  known: readonly string[] = [],
): Inventory {
  refuseIfAny(objectProblems(namespace, objects), "No inventory can be made", "Correct the scope.");
  const siblings = leftOut(objects, known);
  const content = {
    schema_version: SCHEMA_VERSION,
    namespace,
    objects: objects.toSorted((a, b) => byCodePoint(a.address, b.address)),
    ...(siblings.length > 0 ? { left_out: siblings } : {}),
  } as const;
  return { ...content, inventory_digest: digestOf(content) };
}

export function readInventory(document: Document): Inventory {
  const remedy = "Make one with `tugd handoff inventory`.";
  const inventory = shaped(document, inventorySchema, "an inventory", remedy);
  checkDigest(document, "inventory_digest");
  refuseIfAny(objectProblems(inventory.namespace, inventory.objects), `${document.name} is not usable`, remedy);
  return inventory;
}

/** The addresses among `known` that a `removed` block would forget together with the objects. */
export function leftOut(objects: readonly InventoryObject[], known: readonly string[]): string[] {
  const inScope = new Set(objects.map(({ address }) => address));
  const resources = new Set([...inScope].map(resourceOf));
  return known.filter((address) => !inScope.has(address) && resources.has(resourceOf(address))).sort(byCodePoint);
}

function objectProblems(namespace: string, objects: readonly InventoryObject[]): string[] {
  if (objects.length === 0) return ["there is no object in scope"];
  const addresses = objects.map(({ address }) => address);
  const identities = objects.map(({ address, import_id }) => `${typeOf(address)} ${import_id}`);
  return [
    ...objects.flatMap((object) => objectProblem(namespace, object) ?? []),
    ...repeated(addresses).map((address) => `${address}: listed twice`),
    ...repeated(identities).map((identity) => `${identity}: one object is listed more than once`),
    ...(addresses.some(isDocker) && addresses.some(isKubernetes) ? ["Docker and Kubernetes objects are mixed"] : []),
  ];
}

function objectProblem(namespace: string, { address, import_id }: InventoryObject): string | undefined {
  if (!parseAddress(address)) return `${JSON.stringify(address)}: not a resource address`;
  if (isDocker(address)) return undefined;
  if (!isKubernetes(address)) return `${address}: tugd cannot hand over this type of resource`;
  return import_id.startsWith(`${namespace}/`) ? undefined : `${address}: not in the namespace ${namespace}`;
}
