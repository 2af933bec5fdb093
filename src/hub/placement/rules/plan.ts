import type { z } from "zod";
import { canonicalJson } from "../../../core/canonical-json.ts";
import { Failure } from "../../../core/failure.ts";
import { nearest } from "../../../core/text.ts";
import { isRegistered, own } from "../../../protocol/placement/ownership.ts";
import {
  type Deployment,
  type Endpoint,
  type Plan,
  planSchema,
  type StateKind,
} from "../../../protocol/placement/plan.ts";

/** The `state` that the hub's configuration demands of named stacks. */
export type RequiredStates = Readonly<Record<string, StateKind>>;

export const EMPTY_PLAN: Plan = { revision: 0, nodes: {}, deployments: {} };

const KEYS_BY_DEPTH: Record<number, string[]> = {
  0: ["revision", "nodes", "deployments"],
  2: ["mode", "state", "instances"],
  4: ["node", "endpoints"],
  6: ["url", "health_url", "readiness", "identity_url", "identity"],
};

/** Checks a plan with no node contacted, and fills in its defaults. */
export function parsePlan(input: unknown, required: RequiredStates = {}): Plan {
  const parsed = planSchema.safeParse(input);
  if (!parsed.success) throw invalid(parsed.error.issues.slice(0, 5).map(describeIssue).join("; "));
  for (const [stack, deployment] of Object.entries(parsed.data.deployments)) {
    const problem =
      instanceProblem(parsed.data, deployment) ??
      stateProblem(deployment, own(required, stack)) ??
      roleProblem(deployment);
    if (problem) throw invalid(`stack ${stack} ${problem}`);
  }
  return parsed.data;
}

function invalid(problem: string): Failure {
  return new Failure("PLAN_INVALID", `The plan is not valid: ${problem}.`, {
    remedy: "Correct it and apply it again.",
  });
}

function describeIssue(issue: z.core.$ZodIssue): string {
  if (issue.code === "unrecognized_keys") {
    const key = issue.keys[0] ?? "";
    const right = nearest(key.slice(0, 64), KEYS_BY_DEPTH[issue.path.length] ?? []);
    return `unknown key \`${[...issue.path, key].join(".")}\` (did you mean \`${right}\`?)`;
  }
  const reason = (issue.code === "invalid_key" ? issue.issues[0] : issue)?.message ?? "";
  const place = issue.path.length > 0 ? `\`${issue.path.join(".")}\`` : "the whole";
  return reason.endsWith("received undefined")
    ? `${place} is missing`
    : `${place}: ${reason.replace(/^Invalid input: /, "")}`;
}

function instanceProblem(plan: Plan, { mode, instances }: Deployment): string | undefined {
  const nodes = instances.map(({ node }) => node);
  if (mode === "single" && nodes.length !== 1) return `is \`single\`, so it needs one instance, not ${nodes.length}`;
  if (mode === "ha" && nodes.length < 2) return "is `ha`, so it needs a primary and at least one standby";
  const stranger = nodes.find((node) => !isRegistered(plan, node));
  if (stranger) return `has an instance on node ${stranger}, which is not in \`nodes\``;
  const twice = nodes.find((node, index) => nodes.indexOf(node) !== index);
  return twice && `has two instances on node ${twice}`;
}

function stateProblem({ state }: Deployment, required: StateKind | undefined): string | undefined {
  const met = required === undefined || (required === "stateless") === (state === "stateless");
  return met ? undefined : `must have the state \`${required}\`, by the hub's configuration`;
}

function roleProblem({ mode, state, instances }: Deployment): string | undefined {
  if (mode === "single") return undefined;
  if (!allSame(instances.map(({ endpoints }) => Object.keys(endpoints).sort()))) {
    return "needs the same roles on every instance";
  }
  const roles = Object.keys(instances[0]?.endpoints ?? {});
  if (roles.length === 0) return "is `ha`, so its instances need endpoints";
  for (const role of roles) {
    const endpoints = instances.flatMap((instance) => own(instance.endpoints, role) ?? []);
    const need = state === "stateless" ? statelessNeed(endpoints) : snapshotNeed(endpoints);
    if (need) return `is \`ha\` and \`${state}\`, so its role ${role} needs ${need}`;
  }
  return undefined;
}

function statelessNeed(endpoints: readonly Endpoint[]): string | undefined {
  if (endpoints.some((endpoint) => endpoint.identity_url === null)) return "an `identity_url` on every instance";
  if (!allSame(endpoints.map(({ identity }) => identity))) return "the same `identity` on every instance";
  const pinned = Object.keys(endpoints[0]?.identity ?? {}).some((key) => /model|version|digest|\.id$/.test(key));
  return pinned ? undefined : "an `identity` key that contains `model`, `version` or `digest`, or ends in `.id`";
}

function snapshotNeed(endpoints: readonly Endpoint[]): string | undefined {
  if (!allSame(endpoints.map(({ readiness }) => readiness))) return "the same `readiness` on every instance";
  const { catalog_fingerprint, read_only } = endpoints[0]?.readiness ?? {};
  return catalog_fingerprint && read_only === true
    ? undefined
    : "a `readiness` with a `catalog_fingerprint` and `read_only: true`";
}

function allSame(values: readonly unknown[]): boolean {
  return new Set(values.map(canonicalJson)).size <= 1;
}
