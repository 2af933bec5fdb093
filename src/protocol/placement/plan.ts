import { z } from "zod";

// The shape of a plan in protocol 1. The rules that relate its parts are in placement/plan.ts.

/** Node ids, stack names and roles. */
export const PLAN_NAME = /^[A-Za-z0-9_-]{1,128}$/;

export const planNameSchema = z.string().regex(PLAN_NAME, "use up to 128 letters, digits, `-` and `_`");

/** Judged on the text as well, because the URL parser mends spaces, backslashes and missing slashes unasked. */
export function isPlainUrl(text: string): boolean {
  return /^https?:\/\/[^/@]+(\/.*)?$/i.test(text) && !/[\s\p{Cc}\\?#]/u.test(text) && URL.canParse(text);
}

const plainUrlSchema = z
  .string()
  .max(2048)
  .refine(isPlainUrl, "expected an absolute http:// or https:// URL with no credentials, query or fragment");

/** `z.record` drops a key named `__proto__` without a word, which would save another plan than was sent. */
function recordOf<T>(key: z.ZodString, value: z.ZodType<T>): z.ZodType<Record<string, T>> {
  return z.preprocess(
    (input, context) => {
      if (input instanceof Object && Object.hasOwn(input, "__proto__"))
        context.addIssue("`__proto__` cannot be a name");
      return input;
    },
    z.record(key, value),
  );
}

const MAX_FIELD_DEPTH = 16;

function isJson(value: unknown, depth: number): boolean {
  if (typeof value === "number") return Number.isFinite(value);
  if (value === null || typeof value === "string" || typeof value === "boolean") return true;
  return typeof value === "object" && depth > 0 && Object.values(value).every((item) => isJson(item, depth - 1));
}

/** Dotted paths into a JSON answer, each with the value that must be found there. */
const fieldsSchema = recordOf(
  z.string().min(1),
  z.unknown().refine((value) => isJson(value, MAX_FIELD_DEPTH), `expected JSON at most ${MAX_FIELD_DEPTH} levels deep`),
);

const endpointSchema = z.strictObject({
  url: plainUrlSchema,
  health_url: plainUrlSchema,
  readiness: fieldsSchema.default({}),
  identity_url: plainUrlSchema.nullable().default(null),
  identity: fieldsSchema.default({}),
});
export type Endpoint = z.output<typeof endpointSchema>;

const instanceSchema = z.strictObject({
  node: planNameSchema,
  endpoints: recordOf(planNameSchema, endpointSchema).default({}),
});
export type Instance = z.output<typeof instanceSchema>;

export const stateKindSchema = z.enum(["stateless", "snapshot", "speaker_catalog"]);
export type StateKind = z.output<typeof stateKindSchema>;

const deploymentSchema = z.strictObject({
  mode: z.enum(["single", "ha"]).default("single"),
  state: stateKindSchema.default("stateless"),
  instances: z.array(instanceSchema),
});
export type Deployment = z.output<typeof deploymentSchema>;

export const planSchema = z.strictObject({
  revision: z.number().int().nonnegative().default(0),
  /** `null` is a daemon behind NAT. */
  nodes: recordOf(planNameSchema, plainUrlSchema.nullable()).default({}),
  deployments: recordOf(planNameSchema, deploymentSchema).default({}),
});
export type Plan = z.output<typeof planSchema>;
