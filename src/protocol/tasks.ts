// A task is one live request of an operator to one node. Both dial the hub, which joins their streams.
// A text frame is one of the JSON messages below. A binary frame from the caller is stdin, and one from the node a byte
// of `STREAM` and then data.
import { z } from "zod";
import { attempt } from "../core/attempt.ts";
import { MAX_TIMER_MS } from "../core/duration.ts";
import { Failure } from "../core/failure.ts";
import { isFailureCode } from "../core/failures/table.ts";
import { errorSchema, idSchema, stackNameSchema } from "./checkin.ts";
import { moveIdSchema } from "./move.ts";
import { snapshotIdSchema } from "./snapshots.ts";
import { backupIdSchema, loanSchema } from "./stack-backup.ts";

export const STREAM = { stdout: 1, stderr: 2 } as const;

const MAX_COMMAND_CHARS = 65_536;

const stack = stackNameSchema;
const service = z.string().regex(/^[\w.-]{1,255}$/, "a service's name has letters, digits, `.`, `-` and `_`");
const word = z.string().refine((text) => !text.includes("\0"), "it may not hold a NUL");
/** Always with nine digits after the second, so that such times sort as text. */
const logTime = z.string().regex(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z$/);
const cells = z.number().int().min(0).max(65_535);
const sizeSchema = z.object({ columns: cells, rows: cells });
export type TerminalSize = z.infer<typeof sizeSchema>;

const command = {
  stack,
  service,
  command: z
    .array(word)
    .refine((words) => words.join(" ").length <= MAX_COMMAND_CHARS, "the command is too long; pipe it in"),
  /** Without it the command has pipes. */
  terminal: sizeSchema.optional(),
  /** The caller answers output with `drawn`, and the command waits for that. */
  paced: z.boolean().optional(),
  user: word.max(255).optional(),
  workdir: word.max(4096).optional(),
};

export const taskSchema = z.discriminatedUnion("kind", [
  z.strictObject({ kind: z.literal("status") }),
  z.strictObject({ kind: z.literal("top") }),
  z.strictObject({ kind: z.literal("doctor") }),
  z.strictObject({
    kind: z.literal("logs"),
    stack,
    service: service.optional(),
    /** Of each container's past. Without it, all. */
    lines: z.number().int().positive().optional(),
    after: logTime.optional(),
    follow: z.boolean().default(false),
  }),
  z.strictObject({ kind: z.literal("snapshot-create"), stack }),
  z.strictObject({ kind: z.literal("snapshot-list"), stack }),
  z.strictObject({ kind: z.literal("snapshot-delete"), stack, id: snapshotIdSchema }),
  /** Whether a snapshot would fit, for a dry run. */
  z.strictObject({ kind: z.literal("snapshot-measure"), stack, max_bytes: z.number().nonnegative() }),
  z.strictObject({ kind: z.literal("restart"), stack, service: service.optional() }),
  z.strictObject({ kind: z.literal("pause"), stack, stop: z.boolean().default(false) }),
  z.strictObject({ kind: z.literal("resume"), stack }),
  z.strictObject({ kind: z.literal("exec"), ...command, index: z.number().int().positive().optional() }),
  z.strictObject({ kind: z.literal("run"), ...command }),
  z.strictObject({ kind: z.literal("backup-create"), stack }),
  z.strictObject({ kind: z.literal("backup-verify"), stack, id: backupIdSchema.optional() }),
  z.strictObject({ kind: z.literal("backup-list"), stack }),
  /** Sends a backup's bundle, and ends with its record. With `own`, the node's own latest comes before a later one. */
  z.strictObject({ kind: z.literal("backup-open"), stack, id: backupIdSchema.optional(), own: z.boolean().optional() }),
]);
export type Task = z.infer<typeof taskSchema>;
export type TaskOf<Kind extends Task["kind"]> = Extract<Task, { kind: Kind }>;

/** The operator's first message. */
const MAX_ERRAND_NODES = 20_000;

export const taskRequestSchema = z.strictObject({
  task: taskSchema,
  /** For all of the task, the wait for the node included. */
  timeout_s: z
    .number()
    .positive()
    .max(MAX_TIMER_MS / 1000)
    .optional(),
  /** The stack's `version` as the caller saw it. The task is refused if the stack has another by now. */
  if_version: z.string().max(64).optional(),
  /** A node gets one task of this key in a day, however often that is sent. */
  once: z
    .string()
    .regex(/^[\w-]{1,64}$/)
    .optional(),
  /** For a task that changes something: the hub sees it through on these nodes, also after the caller has gone. */
  nodes: z.array(idSchema).min(1).max(MAX_ERRAND_NODES).optional(),
});

/** Only a move's new node can ask for this: one pass over the stack's data. */
const sendTaskSchema = z.strictObject({ kind: z.literal("send"), stack, move: moveIdSchema });
export type SendTask = z.infer<typeof sendTaskSchema>;

/** The first message that the node gets. The hub sends it only once the operator has shown that they are still there. */
export const startSchema = z.object({
  task: z.union([taskSchema, sendTaskSchema]),
  actor: z.string(),
  /** The operator may enter a privileged stack. */
  privileged: z.boolean(),
  /** All that the operator may see. An empty list sets no limit. */
  stacks: z.array(z.string()),
  loan: loanSchema.optional(),
});
export type Start = z.infer<typeof startSchema>;

export const inputSchema = z.discriminatedUnion("type", [
  /** The answer to `ready`. */
  z.object({ type: z.literal("go") }),
  z.object({ type: z.literal("eof") }),
  z.object({ type: z.literal("drawn"), bytes: z.number().int().nonnegative() }),
  /** Ends a request with `nodes`, as closing the stream ends any other. */
  z.object({ type: z.literal("stop") }),
  z.object({ type: z.literal("resize"), ...sizeSchema.shape }),
]);
export type Input = z.infer<typeof inputSchema>;

const logLineSchema = z.object({
  at: logTime,
  /** Both are null for what tugd itself did. */
  service: z.string().max(255).nullable(),
  container: z.string().max(255).nullable(),
  stream: z.enum(["stdout", "stderr"]),
  text: z.string(),
});
export type LogLine = z.infer<typeof logLineSchema>;

const progressSchema = z.object({
  type: z.literal("progress"),
  node: z.string(),
  state: z.enum(["working", "done", "failed", "unknown", "stopped", "skipped"]),
  text: z.string(),
  /** What a container that failed wrote last. */
  log: z.string().optional(),
});
export type Progress = z.infer<typeof progressSchema>;

export const outputSchema = z.discriminatedUnion("type", [
  /** From the hub: the node has dialled in. */
  z.object({ type: z.literal("ready") }),
  /** For a person to read while they wait. */
  z.object({ type: z.literal("note"), text: z.string().max(8192) }),
  /** In time order up to `caught_up`, and after it as they are written. */
  z.object({ type: z.literal("lines"), lines: z.array(logLineSchema) }),
  z.object({ type: z.literal("caught_up") }),
  /** From the hub, to a request with `nodes`. */
  progressSchema,
  /** The operator then closes the stream. */
  z.object({ type: z.literal("end"), result: z.unknown().optional(), failure: errorSchema.optional() }),
]);
export type Output = z.infer<typeof outputSchema>;

/** The tasks that change something, and so have a dry run. */
export const CHANGING_TASKS = [
  "restart",
  "pause",
  "resume",
  "snapshot-create",
  "backup-create",
  "backup-verify",
] as const;
export type ChangingTask = TaskOf<(typeof CHANGING_TASKS)[number]>;

export const taskPreviewQuerySchema = z.strictObject({
  kind: z.enum(CHANGING_TASKS),
  service: service.optional(),
  stop: z.stringbool().optional(),
  /** With commas between them. Without it, wherever the task has something to do. */
  nodes: z.string().optional(),
  if_version: z.string().max(64).optional(),
});

/** Each node has what the task would do there, or why it would not run. */
export const taskPreviewSchema = z.object({
  nodes: z.array(z.object({ node_id: z.string(), effect: z.string().optional(), refusal: errorSchema.optional() })),
});
export type TaskPreview = z.infer<typeof taskPreviewSchema>;

export const exitSchema = z.object({ exit_code: z.number().int().min(0).max(255) });

const figure = z.number().nullable();

export const topSchema = z.object({
  cpus: z.number(),
  cpu_percent: figure,
  load: z.number(),
  memory_bytes: z.number(),
  memory_used_bytes: z.number(),
  /** Of the fullest disk that holds images or tugd's state. */
  disk_bytes: figure,
  disk_used_bytes: figure,
  containers: z.array(
    z.object({
      stack: z.string(),
      service: z.string(),
      name: z.string(),
      state: z.string(),
      /** 100 is one CPU. */
      cpu_percent: figure,
      memory_bytes: figure,
      /** What it has written outside its mounts. */
      disk_bytes: figure,
      restarts: z.number(),
    }),
  ),
});
export type Top = z.infer<typeof topSchema>;

/** It only reads a repository, which a node can do that has never had the stack. */
export function readsBackups(task: Task): task is TaskOf<"backup-list" | "backup-open"> {
  return task.kind === "backup-list" || task.kind === "backup-open";
}

export function logTimeOf(ms: number): string {
  return new Date(ms).toISOString().replace("Z", "000000Z");
}

export function readMessage<T>(schema: z.ZodType<T>, frame: unknown): T | undefined {
  return typeof frame === "string" ? schema.safeParse(attempt(() => JSON.parse(frame))).data : undefined;
}

export function tell(to: { send(frame: string): Promise<void> }, message: Input | Output): Promise<void> {
  return to.send(JSON.stringify(message));
}

export function endWith({ code, message, remedy }: Failure, redact = (text: string): string => text): Output {
  return { type: "end", failure: { code, detail: redact(message), remedy: remedy && redact(remedy) } };
}

export function failureIn({ code, detail, remedy }: z.infer<typeof errorSchema>): Failure {
  return new Failure(isFailureCode(code) ? code : "FAILURE_UNKNOWN", detail, { remedy });
}
