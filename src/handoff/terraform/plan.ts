import { z } from "zod";
import { canonicalJson } from "../../core/canonical-json.ts";
import { type Document, isRecord, shaped } from "../documents.ts";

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

export function readPlan(document: Document): Plan {
  return shaped(document, planSchema, "a plan", "Give the output of `terraform show -json PLANFILE`.");
}

export function isNoOp({ actions }: Change): boolean {
  return actions.join() === "no-op";
}

export function isMoved({ address, previous_address }: ResourceChange): boolean {
  return Boolean(previous_address) && previous_address !== address;
}

/** OpenTofu does not say; Terraform calls a plan applyable when applying it would change the state. */
export function isApplyable(plan: Plan): boolean {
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
export function differences({ before, after, after_unknown }: Change): string[] {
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
