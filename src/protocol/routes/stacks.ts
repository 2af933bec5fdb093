import { pendingLossSchema } from "../checkin.ts";
import { varListSchema, varsSetSchema } from "../fleet.ts";
import {
  changeResultSchema,
  conditionsSchema,
  downSchema,
  publishSchema,
  refreshSchema,
  rollbackSchema,
  setVarsSchema,
  upSchema,
} from "../operator.ts";
import { previewReplySchema, previewRequestSchema } from "../preview.ts";
import { restoreSnapshotsSchema } from "../snapshots.ts";
import { restoreRequestSchema } from "../stack-backup.ts";
import type { Api } from "./contract.ts";

// The commands that change what a stack runs.

export const stackApi = {
  upload: {
    method: "PUT",
    path: "/v1/envs/:env/stacks/:stack/bundles/:sha",
    summary: "Upload a bundle",
    access: { role: "deployer" },
    consumes: "application/gzip",
  },
  download: {
    method: "GET",
    path: "/v1/envs/:env/stacks/:stack/bundles/:sha",
    summary: "Download a bundle",
    access: { role: "deployer" },
    produces: "application/gzip",
  },
  publish: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/publish",
    summary: "Have nodes run an uploaded bundle",
    access: { role: "deployer" },
    body: publishSchema,
    reply: changeResultSchema,
  },
  preview: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/preview",
    summary: "The nodes that a publish would reach and what they run, or its refusal; changes nothing",
    access: { role: "deployer" },
    body: previewRequestSchema,
    reply: previewReplySchema,
  },
  restoreSnapshots: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/restore-snapshots",
    summary: "Have nodes run their snapshots' releases on their snapshots' data",
    access: { role: "deployer" },
    body: restoreSnapshotsSchema,
    reply: changeResultSchema,
  },
  rollback: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/rollback",
    summary: "Return nodes to an earlier release",
    access: { role: "operator" },
    body: rollbackSchema,
    reply: changeResultSchema,
  },
  restoreBackup: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/restore",
    summary: "Have a node run a backup's release on the backup's data",
    access: { role: "deployer" },
    body: restoreRequestSchema,
    reply: changeResultSchema,
  },
  refresh: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/refresh",
    summary: "Have nodes read the stack's secrets again",
    access: { role: "deployer" },
    body: refreshSchema,
    reply: changeResultSchema,
  },
  down: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/down",
    summary: "Take a stack down",
    access: { role: "deployer" },
    body: downSchema,
    reply: changeResultSchema,
  },
  up: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/up",
    summary: "Undo a down",
    access: { role: "deployer" },
    body: upSchema,
    reply: changeResultSchema,
  },
  freeze: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/freeze",
    summary: "Block publishes, refreshes and changes to the stack's secrets and vars",
    access: { role: "deployer" },
    body: conditionsSchema,
  },
  unfreeze: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/unfreeze",
    summary: "End a freeze",
    access: { role: "deployer" },
    body: conditionsSchema,
  },
  setVars: {
    method: "POST",
    path: "/v1/envs/:env/vars",
    summary: "Set or remove values for bundles' `vars`",
    access: { role: "deployer" },
    body: setVarsSchema,
    reply: varsSetSchema,
  },
  listVars: {
    method: "GET",
    path: "/v1/envs/:env/vars",
    summary: "List the values for bundles' `vars`",
    access: { role: "viewer" },
    reply: varListSchema,
  },
  pendingLoss: {
    method: "GET",
    path: "/v1/envs/:env/stacks/:stack/losses/:node",
    summary: "The data that a node will not start a stack without",
    access: { role: "viewer" },
    reply: pendingLossSchema,
  },
  acceptLoss: {
    method: "POST",
    path: "/v1/envs/:env/stacks/:stack/losses/:node",
    summary: "Accept that loss, once",
    access: { role: "deployer" },
    body: pendingLossSchema.pick({ id: true }),
    reply: pendingLossSchema,
  },
} as const satisfies Api;
