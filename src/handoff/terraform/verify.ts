import { z } from "zod";
import { canonicalJson } from "../../core/canonical-json.ts";
import { type Document, digestOf, isRecord, refuseIfAny, repeated, shaped, withReceiptDigest } from "../documents.ts";
import { type Inventory, typeOf } from "./inventory.ts";

export const PLAN_RECEIPT = "tugd.handoff-plan-receipt.v1";

export const STATE_EFFECTS = {
  import: "import-only",
  release: "forgotten-without-destroy",
  "zero-change": "zero-change",
} as const;
export type Phase = keyof typeof STATE_EFFECTS;

export interface PlanReceipt {
  readonly schema_version: typeof PLAN_RECEIPT;
  readonly phase: Phase;
  readonly inventory_digest: string;
  readonly plan_digest: string;
  readonly object_count: number;
  readonly live_mutation_authorized: false;
  readonly state_effect: (typeof STATE_EFFECTS)[Phase];
  readonly receipt_digest: string;
}

export interface Expectation {
  readonly phase: Phase;
  readonly inventory: Inventory;
  /** Other resources of a shared state may appear, as plain no-ops. */
  readonly allowUnrelated?: boolean | undefined;
}

/** Proves that applying the plan touches nothing that runs, or refuses with every reason why not. */
export function verifyPlan(document: Document, expected: Expectation): PlanReceipt {
  const { phase, inventory } = expected;
  const plan = readPlan(document);
  refuseIfAny(
    [...statusProblems(plan, phase), ...sideEffects(plan), ...resourceProblems(plan, expected)],
    `${document.name} does not pass as the ${phase} plan`,
    plan.resource_drift.length > 0
      ? "Do not apply it. Review the drift and record it with `apply -refresh-only`, then plan again."
      : "Do not apply it. Correct the configuration and plan again.",
  );
  return withReceiptDigest({
    schema_version: PLAN_RECEIPT,
    phase,
    inventory_digest: inventory.inventory_digest,
    plan_digest: digestOf(document.value),
    object_count: inventory.objects.length,
    live_mutation_authorized: false,
    state_effect: STATE_EFFECTS[phase],
  });
}

/** Addresses that now hold another object than the inventory saw. Containers come back with new ids by design. */
export function replacedSinceInventory(document: Document, { phase, inventory }: Expectation): string[] {
  const ids = importIds(inventory);
  return readPlan(document)
    .resource_changes.filter(({ address }) => phase === "release" || typeOf(address) !== "docker_container")
    .filter(({ address, change: { before } }) => {
      return ids.has(address) && isRecord(before) && typeof before.id === "string" && before.id !== ids.get(address);
    })
    .map(({ address }) => address);
}

function importIds(inventory: Inventory): Map<string, string> {
  return new Map(inventory.objects.map(({ address, import_id }) => [address, import_id]));
}

function statusProblems(plan: Plan, phase: Phase): string[] {
  const problems: string[] = [];
  if (!["1.1", "1.2"].includes(plan.format_version)) {
    problems.push(`its format is ${plan.format_version}, not 1.1 or 1.2 (1.0 is a state, or an old plan)`);
  }
  if (plan.errored) problems.push("planning ended with an error");
  // The field came with format 1.2.
  if (plan.errored === undefined && plan.format_version === "1.2") problems.push("it does not say whether it errored");
  if (plan.complete === false) problems.push("it is not complete, as with -target");
  if (isApplyable(plan) === (phase === "zero-change")) {
    problems.push(phase === "zero-change" ? "it has something to apply" : "it is not applyable");
  }
  return problems;
}

function sideEffects(plan: Plan): string[] {
  return [
    ...plan.resource_drift.map(
      ({ address = "a resource", change }) => `${address}: changed outside the state${change ? where(change) : ""}`,
    ),
    ...plan.deferred_changes.map(({ resource_change }) => `${resource_change?.address ?? "a change"}: deferred`),
    ...plan.action_invocations.map(({ address = "an action" }) => `${address}: would be invoked`),
    ...Object.entries(plan.output_changes ?? {})
      .filter(([, change]) => !isNoOp(change) || differences(change).length > 0)
      .map(
        ([name, change]) => `output.${name}: ${isNoOp(change) ? "differs" : `plans ${change.actions.join(" and ")}`}`,
      ),
    ...plan.checks
      .map((check) => ({ ...check, ...check.instances.find(({ status }) => status !== "pass") }))
      .filter(({ status }) => status !== "pass")
      .map(({ status, address }) => `${address?.to_display ?? "a check"}: its check is "${status}", not "pass"`),
  ];
}

function resourceProblems({ resource_changes: changes }: Plan, expected: Expectation): string[] {
  const ids = importIds(expected.inventory);
  const planned = new Set(changes.map(({ address }) => address));
  return [
    ...repeated(changes.map(({ address }) => address)).map((address) => `${address}: planned twice`),
    ...[...ids.keys()].filter((address) => !planned.has(address)).map((address) => `${address}: not in the plan`),
    ...changes.flatMap((resource) => {
      const importId = ids.get(resource.address);
      const problem =
        importId === undefined
          ? unrelatedProblem(resource, expected)
          : phaseProblem(resource, expected.phase, importId);
      return problem ? [`${resource.address}: ${problem}`] : [];
    }),
  ];
}

function unrelatedProblem(resource: ResourceChange, { allowUnrelated }: Expectation): string | undefined {
  const problem = phaseProblem(resource, "zero-change", "");
  if (problem) return `not in the inventory, and ${problem}`;
  return allowUnrelated ? undefined : "not in the inventory (--allow-unrelated accepts it, since it does not change)";
}

function phaseProblem(resource: ResourceChange, phase: Phase, importId: string): string | undefined {
  const { change } = resource;
  const action = phase === "release" ? "forget" : "no-op";
  if (isMoved(resource)) return `moved from ${resource.previous_address}`;
  if (resource.deposed) return "has a deposed object";
  if (change.actions.join() !== action) {
    return `plans ${change.actions.join(" and ") || "no action"} instead of ${action}${where(change)}`;
  }
  if (phase === "import") {
    if (!change.importing) return "is not imported";
    if (change.importing.id !== importId) return `imports another id than ${importId}`;
    if (change.before == null) return undefined;
  } else {
    if (change.importing) return "is imported";
    if (!isRecord(change.before)) return "is not in the state";
  }
  if (phase === "release") return change.after == null ? undefined : "would keep values in the state";
  const differing = differences(change);
  return differing.length > 0 ? `before and after differ in ${differing.join(", ")}` : undefined;
}

function where(change: Change): string {
  const differing = isRecord(change.before) && isRecord(change.after) ? differences(change) : [];
  return differing.length > 0 ? ` (${differing.join(", ")})` : "";
}

const changeSchema = z.object({
  actions: z.array(z.string()),
  before: z.unknown().optional(),
  after: z.unknown().optional(),
  after_unknown: z.unknown().optional(),
  importing: z.object({ id: z.string().optional() }).nullish(),
});

const resourceChangeSchema = z.object({
  address: z.string(),
  previous_address: z.string().nullish(),
  deposed: z.string().nullish(),
  change: changeSchema,
});

const list = <T>(item: z.ZodType<T>): z.ZodType<T[]> =>
  z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);

const planSchema = z.object({
  format_version: z.string(),
  errored: z.boolean().optional(),
  complete: z.boolean().optional(),
  applyable: z.boolean().optional(),
  resource_changes: list(resourceChangeSchema),
  resource_drift: list(resourceChangeSchema.partial()),
  deferred_changes: list(z.object({ resource_change: z.object({ address: z.string() }).optional() })),
  action_invocations: list(z.object({ address: z.string().optional() })),
  output_changes: z.record(z.string(), changeSchema).nullish(),
  checks: list(
    z.object({
      status: z.string(),
      instances: list(z.object({ status: z.string() })),
      address: z.object({ to_display: z.string() }).optional(),
    }),
  ),
});

export type Change = z.infer<typeof changeSchema>;
export type ResourceChange = z.infer<typeof resourceChangeSchema>;
export type Plan = z.infer<typeof planSchema>;

function readPlan(document: Document): Plan {
  return shaped(document, planSchema, "a plan", "Give the output of `terraform show -json PLANFILE`.");
}

function isNoOp({ actions }: Change): boolean {
  return actions.join() === "no-op";
}

function isMoved({ address, previous_address }: ResourceChange): boolean {
  return Boolean(previous_address) && previous_address !== address;
}

/** OpenTofu does not say; Terraform calls a plan applyable when applying it would change the state. */
function isApplyable(plan: Plan): boolean {
  const changesState = (resource: ResourceChange): boolean =>
    !isNoOp(resource.change) || Boolean(resource.change.importing) || isMoved(resource);
  return (
    plan.applyable ??
    (plan.resource_changes.some(changesState) || !Object.values(plan.output_changes ?? {}).every(isNoOp))
  );
}

/**
 * The attributes that differ, or are not known before apply. Only their names: providers do not mark every secret
 * as sensitive (a container's `env` is not), and the keys of a map can be secret too.
 */
function differences({ before, after, after_unknown }: Change): string[] {
  if (!isRecord(before) || !isRecord(after)) {
    return canonicalJson(before) === canonicalJson(after) && !anyTrue(after_unknown) ? [] : ["the whole object"];
  }
  const unknown = isRecord(after_unknown) ? after_unknown : {};
  const spelt = (values: Record<string, unknown>, key: string): string =>
    Object.hasOwn(values, key) ? canonicalJson(values[key]) : "";
  return Object.keys({ ...before, ...after, ...unknown })
    .filter((key) => after_unknown === true || anyTrue(unknown[key]) || spelt(before, key) !== spelt(after, key))
    .sort();
}

function anyTrue(marks: unknown): boolean {
  return marks === true || (typeof marks === "object" && marks !== null && Object.values(marks).some(anyTrue));
}
