import {
  addedNodeSchema,
  envListSchema,
  envSchema,
  eventListSchema,
  eventsQuerySchema,
  fleetSchema,
  historySchema,
  nodeDetailSchema,
  nodeListSchema,
  progressQuerySchema,
  progressSchema,
  scopeQuerySchema,
} from "../fleet.ts";
import { gridQuerySchema, gridSchema } from "../grid.ts";
import { addEnvSchema, addNodeSchema, labelNodeSchema } from "../operator.ts";
import type { Api } from "./contract.ts";

// Environments and nodes, and what an operator can see of them.

export const fleetApi = {
  addEnv: {
    method: "POST",
    path: "/v1/envs",
    summary: "Create an environment",
    access: { role: "admin", reach: "hub" },
    body: addEnvSchema,
    reply: envSchema.omit({ nodes: true }),
  },
  listEnvs: {
    method: "GET",
    path: "/v1/envs",
    summary: "List the environments",
    access: { role: "viewer" },
    reply: envListSchema,
  },
  addNode: {
    method: "POST",
    path: "/v1/envs/:env/nodes",
    summary: "Add a node, or give it a new grant",
    access: { role: "admin", reach: "env" },
    body: addNodeSchema,
    reply: addedNodeSchema,
  },
  labelNode: {
    method: "POST",
    path: "/v1/nodes/:node/labels",
    summary: "Set or remove a node's labels",
    access: { role: "admin", reach: "env" },
    body: labelNodeSchema,
    reply: labelNodeSchema.shape.set,
  },
  revokeNode: {
    method: "POST",
    path: "/v1/nodes/:node/revoke",
    summary: "End a node's access to the hub and to secrets",
    access: { role: "admin", reach: "env" },
  },
  listNodes: {
    method: "GET",
    path: "/v1/nodes",
    summary: "List the nodes",
    access: { role: "viewer" },
    query: scopeQuerySchema.pick({ env: true }),
    reply: nodeListSchema,
  },
  showNode: {
    method: "GET",
    path: "/v1/nodes/:node",
    summary: "One node's facts, containers and last reports",
    access: { role: "viewer" },
    reply: nodeDetailSchema,
  },
  fleet: {
    method: "GET",
    path: "/v1/fleet",
    summary: "How every stack stands on every node",
    access: { role: "viewer" },
    query: scopeQuerySchema,
    reply: fleetSchema,
  },
  grid: {
    method: "GET",
    path: "/v1/fleet/grid",
    summary: "One page of the grid of nodes by stacks",
    access: { role: "viewer" },
    query: gridQuerySchema,
    reply: gridSchema,
  },
  progress: {
    method: "GET",
    path: "/v1/envs/:env/stacks/:stack/nodes",
    summary: "How one stack stands on its nodes; a long poll while `cursor` is the latest",
    access: { role: "viewer" },
    query: progressQuerySchema,
    reply: progressSchema,
  },
  history: {
    method: "GET",
    path: "/v1/envs/:env/stacks/:stack/history",
    summary: "Who changed a stack, and how each change went",
    access: { role: "viewer" },
    reply: historySchema,
  },
  events: {
    method: "GET",
    path: "/v1/events",
    summary: "The event log; a long poll while there is nothing `after`",
    access: { role: "viewer" },
    query: eventsQuerySchema,
    reply: eventListSchema,
  },
} as const satisfies Api;
