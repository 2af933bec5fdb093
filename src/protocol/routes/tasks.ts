import { z } from "zod";
import { idSchema } from "../checkin.ts";
import { type Task, taskPreviewQuerySchema, taskPreviewSchema } from "../tasks.ts";
import type { Contract } from "./contract.ts";

// Each of these becomes a WebSocket. ../tasks.ts has its messages.

const stream = { method: "GET", stream: true, query: z.object({ node: idSchema }) } as const;

export const taskApi = {
  status: {
    ...stream,
    path: "/v1/envs/:env/tasks/status",
    summary: "A node's stacks, as it sees them now",
    access: { role: "viewer" },
  },
  top: {
    ...stream,
    path: "/v1/envs/:env/tasks/top",
    summary: "What a node and its containers use now",
    access: { role: "viewer" },
  },
  doctor: {
    ...stream,
    path: "/v1/envs/:env/tasks/doctor",
    summary: "Have a node check all that it needs",
    access: { role: "operator", reach: "env" },
  },
  logs: {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/logs",
    summary: "Read or follow a stack's logs on a node",
    access: { role: "operator" },
  },
  "snapshot-create": {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/snapshot-create",
    summary: "Take a snapshot of a stack's data on a node",
    access: { role: "operator" },
  },
  "snapshot-list": {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/snapshot-list",
    summary: "List a stack's snapshots on a node",
    access: { role: "viewer" },
  },
  "snapshot-delete": {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/snapshot-delete",
    summary: "Delete a snapshot on a node",
    access: { role: "deployer" },
  },
  "snapshot-measure": {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/snapshot-measure",
    summary: "Whether a snapshot of a stack would fit on a node",
    access: { role: "operator" },
  },
  restart: {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/restart",
    summary: "Restart a stack's services on a node",
    access: { role: "operator" },
  },
  pause: {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/pause",
    summary: "Keep a node's hands off a stack; stopping it too needs a deployer",
    access: { role: "operator" },
  },
  resume: {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/resume",
    summary: "End a pause",
    access: { role: "operator" },
  },
  exec: {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/exec",
    summary: "Run a command in a service's container",
    access: { role: "deployer" },
  },
  run: {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/run",
    summary: "Run a command in a new container of a service",
    access: { role: "deployer" },
  },
  "backup-create": {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/backup-create",
    summary: "Take a backup of a stack on a node",
    access: { role: "operator" },
  },
  "backup-verify": {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/backup-verify",
    summary: "Prove a stack's backup on a node",
    access: { role: "operator" },
  },
  "backup-list": {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/backup-list",
    summary: "List a stack's backups; on a node that lacks the stack, that needs a deployer",
    access: { role: "operator" },
  },
  "backup-open": {
    ...stream,
    path: "/v1/envs/:env/stacks/:stack/tasks/backup-open",
    summary: "The bundle and the record of a backup, for a restore",
    access: { role: "deployer" },
  },
} as const satisfies Record<Task["kind"], Contract>;

/** The caller needs the rights of the task, too. */
export const previewTask = {
  method: "GET",
  path: "/v1/envs/:env/stacks/:stack/task-preview",
  summary: "The nodes that a task would reach and what it would do there, or its refusal; asks no node",
  access: { role: "operator" },
  query: taskPreviewQuerySchema,
  reply: taskPreviewSchema,
} as const satisfies Contract;

export const takeTask = {
  method: "GET",
  stream: true,
  path: "/v1/agent/tasks/:id",
  summary: "Take a task that a check-in's reply has named",
  access: { node: true },
} as const satisfies Contract;
