import { z } from "zod";
import { byCodePoint } from "../../core/canonical-json.ts";
import { checkDigest, DIGEST, type Document, digestOf, refuseIfAny, repeated, shaped } from "../documents.ts";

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

/** The resource types that can change hands, each with its map in the tfvars. */
export const DOCKER_TYPES = {
  docker_container: "containers",
  docker_volume: "volumes",
  docker_network: "networks",
} as const;

export const KUBERNETES_TYPES = {
  kubernetes_deployment_v1: "deployments",
  kubernetes_service_v1: "services",
  kubernetes_cron_job_v1: "cron_jobs",
  kubernetes_horizontal_pod_autoscaler_v2: "horizontal_pod_autoscalers",
} as const;

export interface Address {
  readonly type: string;
  /** The block in the configuration: the address without any instance key, of a module or of the resource. */
  readonly resource: string;
  /** The `for_each` key, else the resource's name with its `count` index. */
  readonly label: string;
}

const NAME = String.raw`[\p{L}_][\p{L}\p{N}_-]*`;
const KEY = String.raw`\[(?:0|[1-9]\d*|"(?:[^"\\\p{Cc}]|\\.)*")\]`;
const ADDRESS = new RegExp(String.raw`^(?:module\.${NAME}(?:${KEY})?\.)*(${NAME})\.(${NAME})(${KEY})?$`, "u");

/** `undefined` unless the text is the address of one instance of a managed resource. */
export function parseAddress(text: string): Address | undefined {
  const [, type, name, key = ""] = ADDRESS.exec(text) ?? [];
  if (!type) return undefined;
  return {
    type,
    resource: text.replace(new RegExp(KEY, "gu"), ""),
    label: key.startsWith('["') ? unquote(key.slice(1, -1)) : `${name}${key}`,
  };
}

export function typeOf(address: string): string {
  return parseAddress(address)?.type ?? "";
}

export function resourceOf(address: string): string {
  return parseAddress(address)?.resource ?? address;
}

export function isDocker(address: string): boolean {
  return Object.hasOwn(DOCKER_TYPES, typeOf(address));
}

export function isKubernetes(address: string): boolean {
  return Object.hasOwn(KUBERNETES_TYPES, typeOf(address));
}

function unquote(quoted: string): string {
  try {
    return (JSON.parse(quoted) as string).replace(/([$%])\1\{/g, "$1{");
  } catch {
    // HCL has escapes that JSON lacks; the key as written still names the instance.
    return quoted.slice(1, -1);
  }
}
