import { z } from "zod";
import { idSchema } from "../checkin.ts";
import { scopeQuerySchema } from "../fleet.ts";
import { differenceSchema, overviewSchema, rightsSchema, usageDaySchema } from "../overview.ts";
import type { Api } from "./contract.ts";

// What an operator looks at before acting on a stack.

const generation = z.coerce.number().int().nonnegative().max(Number.MAX_SAFE_INTEGER);

export const overviewApi = {
  stack: {
    method: "GET",
    path: "/v1/envs/:env/stacks/:stack",
    summary: "One stack: its version, what runs where, and what its bundle asks for",
    access: { role: "viewer" },
    query: z.strictObject({ node: idSchema.optional() }),
    reply: overviewSchema,
  },
  difference: {
    method: "GET",
    path: "/v1/envs/:env/stacks/:stack/difference",
    summary: "How two generations differ in files, vars and images; the files' lines need a deployer",
    access: { role: "viewer" },
    query: z.strictObject({ from: generation, to: generation }),
    reply: differenceSchema,
  },
  usage: {
    method: "GET",
    path: "/v1/nodes/:node/usage",
    summary: "A node's load, memory and disk over the last day, with its deploys",
    access: { role: "viewer" },
    reply: usageDaySchema,
  },
  rights: {
    method: "GET",
    path: "/v1/rights",
    summary: "The routes that the caller may not use for an environment or a stack, each with the reason",
    access: { role: "viewer" },
    query: scopeQuerySchema,
    reply: rightsSchema,
  },
} as const satisfies Api;
