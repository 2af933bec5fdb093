import { z } from "zod";
import { packageSchema } from "../packages.ts";
import type { Api } from "./contract.ts";

// The packages of tugd that the hub hands to nodes. Each has a runtime of its own.

export const packageApi = {
  add: {
    method: "PUT",
    path: "/v1/packages",
    summary: "Upload a package that `npm run dist` made. The install kit takes the newest in the hub's version",
    access: { role: "admin", reach: "hub" },
    consumes: "application/gzip",
    reply: packageSchema,
  },
  list: {
    method: "GET",
    path: "/v1/packages",
    summary: "List the packages, newest first",
    access: { role: "viewer" },
    reply: z.object({ hub_version: z.string(), packages: z.array(packageSchema) }),
  },
  download: {
    method: "GET",
    path: "/v1/packages/:sha",
    summary: "A package, by its SHA-256",
    access: { open: true },
    produces: "application/gzip",
  },
} as const satisfies Api;
