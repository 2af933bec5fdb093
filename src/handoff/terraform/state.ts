import { z } from "zod";
import { type Document, digestOf, refuseIfAny, repeated, shaped } from "../documents.ts";
import { DOCKER_TYPES, type Inventory, makeInventory, resourceOf } from "./inventory.ts";

const resourceSchema = z.object({
  address: z.string(),
  mode: z.string(),
  type: z.string(),
  values: z.record(z.string(), z.unknown()).nullish(),
  tainted: z.boolean().optional(),
  deposed_key: z.string().optional(),
});
type Resource = z.infer<typeof resourceSchema>;

const moduleSchema = z.object({
  resources: z.array(resourceSchema).default([]),
  get child_modules() {
    return z.array(moduleSchema).optional();
  },
});

const stateSchema = z.object({
  format_version: z.string().startsWith("1."),
  values: z.object({ root_module: moduleSchema }).optional(),
  // A plan has a format version too, and would otherwise pass for an empty state.
  planned_values: z.undefined().optional(),
});

function managedResources(state: Document): Resource[] {
  const within = (module: z.infer<typeof moduleSchema>): Resource[] => [
    ...module.resources.filter(({ mode }) => mode === "managed"),
    ...(module.child_modules ?? []).flatMap(within),
  ];
  const { values } = shaped(state, stateSchema, "a state", "Give the output of `terraform show -json`, with no plan.");
  return values ? within(values.root_module) : [];
}

export function stateAddresses(state: Document): string[] {
  return managedResources(state).map(({ address }) => address);
}

/** The state's Docker resources: all of them, or those that `scope` names by instance, resource or module. */
export function dockerInventory(stack: string, state: Document, scope: readonly string[] = []): Inventory {
  const docker = managedResources(state).filter(({ type }) => Object.hasOwn(DOCKER_TYPES, type));
  const chosen = docker.filter(({ address }) => scope.length === 0 || scope.some((entry) => covers(entry, address)));
  const unmatched = scope.filter((entry) => !docker.some(({ address }) => covers(entry, address)));
  refuseIfAny(
    [
      ...repeated(scope).map((entry) => `${entry}: given twice`),
      ...unmatched.map((entry) => `${entry}: no container, volume or network has this address`),
      ...chosen.flatMap((resource) => unsettled(resource) ?? []),
    ],
    `The scope does not fit ${state.name}`,
    "`terraform state list` shows the addresses. Apply any pending replacement first.",
  );
  return makeInventory(
    stack,
    chosen.map(({ address, values }) => ({ address, import_id: String(values?.id), render_digest: digestOf(values) })),
    docker.map(({ address }) => address),
  );
}

function covers(entry: string, address: string): boolean {
  const beneath = entry.startsWith("module.") && (address.startsWith(`${entry}.`) || address.startsWith(`${entry}[`));
  return beneath || entry === address || entry === resourceOf(address);
}

function unsettled({ address, values, tainted, deposed_key }: Resource): string | undefined {
  if (tainted || deposed_key) return `${address}: ${tainted ? "tainted" : "deposed"}, so it waits to be replaced`;
  return typeof values?.id === "string" && values.id !== "" ? undefined : `${address}: has no id`;
}
