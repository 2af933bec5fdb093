// Where a command's task runs: with --env on nodes, through the hub, and without it on this host.
import type { Command } from "commander";
import type { z } from "zod";
import { parseDurationMs } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { shellWord } from "../../core/shell.ts";
import { printable } from "../../core/text.ts";
import { listStacks } from "../../node/stack/state/paths.ts";
import { type Channel, channelPair, onAbort } from "../../platform/channel.ts";
import type { NodeFlags } from "../../platform/config.ts";
import { nodePaths } from "../../platform/config.ts";
import { systemDisk } from "../../platform/disk.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { silentLog } from "../../platform/log.ts";
import type { NodeStackView } from "../../protocol/fleet.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { taskApi } from "../../protocol/routes/tasks.ts";
import {
  failureIn,
  type Output,
  outputSchema,
  readMessage,
  type Task,
  taskSchema,
  tell,
} from "../../protocol/tasks.ts";
import { closeIfStillAlive, repeatable, stopSignal } from "../command.ts";
import { knowsHub } from "../login/contexts.ts";
import { nodeOptions, openNode } from "../node/context.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { usage } from "../usage.ts";

export interface TaskFlags extends NodeFlags, OperatorFlags {
  readonly env?: string;
  readonly node?: readonly string[];
  readonly timeout?: string;
  readonly dryRun?: boolean;
}

export function taskCommand(command: Command, ...examples: string[]): Command {
  command
    .option("--env <env>", "act on this environment's nodes, through the hub, and not on this host")
    .option("--node <node>", "with --env: only this node (repeatable)", repeatable)
    .option("--timeout <duration>", "with --env: give up after this long");
  // `doctor` is also for a host that is about to become a node.
  if (command.name() !== "doctor") command.hook("preAction", refuseOnLaptop);
  return operatorCommand(nodeOptions(command), ...examples);
}

function namesOf(command: Command): string[] {
  const { parent } = command;
  return [...(parent && parent.name() !== "tugd" ? namesOf(parent) : []), command.name()];
}

/** On an operator's machine, with no config and no stacks, a command without --env can only be a slip. */
export async function refuseOnLaptop(command: Command): Promise<void> {
  if (!(await isOnLaptop(command.opts<TaskFlags>()))) return;
  const typed = ["tugd", ...namesOf(command), ...command.args.slice(0, 2)].join(" ");
  const rest = command.args.length > 2 ? ` -- ${command.args.slice(2).map(shellWord).join(" ")}` : "";
  throw usage(
    `Without --env, \`${typed}\` is about this machine, which is not a node.`,
    `Add --env to go through the hub: \`${typed} --env ENV${rest}\`. \`tugd env list\` names the environments.`,
  );
}

export async function isOnLaptop(flags: TaskFlags): Promise<boolean> {
  if (isRemote(flags) || flags.config !== undefined || flags.stateDir !== undefined) return false;
  const { configFile, stateDir } = nodePaths(flags);
  const isNode = (await systemDisk.stat(configFile)) || (await listStacks(systemDisk, stateDir)).length > 0;
  return !isNode && (await knowsHub());
}

/** Whether the command goes through the hub. */
export function isRemote({ env, node, timeout }: TaskFlags): boolean {
  if (env === undefined && (node || timeout))
    throw usage(`${node ? "--node" : "--timeout"} is for nodes that are reached through the hub.`, "Add --env ENV.");
  return env !== undefined;
}

export interface Place {
  /** `null` for this host. */
  readonly nodeId: string | null;
  /** Resolves once the task has begun. */
  open(task: Task): Promise<Channel>;
  /** Tells the person something about this place, on stderr. */
  note(text: string): void;
}

/** Gives `work` the places where the task can run: those that have its stack, and of them those that `fits`. */
export async function withPlaces<T>(
  flags: TaskFlags,
  task: Task,
  work: (places: Place[], signal: AbortSignal) => Promise<T>,
  fits: (view: NodeStackView) => boolean = ({ state }) => state !== "down" && state !== "released",
): Promise<T> {
  const [issue] = taskSchema.safeParse(task).error?.issues ?? [];
  if (issue) throw usage(`The ${String(issue.path[0])} is not valid: ${issue.message}.`, "Add --help for an example.");
  const signal = stopSignal();
  if (!isRemote(flags)) return onThisHost(flags, signal, (place) => work([place], signal));
  const timeoutMs = flags.timeout === undefined ? undefined : parseDurationMs(flags.timeout);
  return withHub(flags, async (hub) => {
    const env = flags.env ?? "";
    const nodeIds = flags.node ? [...new Set(flags.node)] : await nodesFor(hub, env, task, fits);
    const places = nodeIds.map((nodeId): Place => {
      const note = (text: string): void => void process.stderr.write(`${printable(`${nodeId}: ${text}`)}\n`);
      const open = async (asked: Task): Promise<Channel> => {
        const params = { env, stack: "stack" in asked ? asked.stack : env };
        const channel = await hub.stream(taskApi[asked.kind], { params, query: { node: nodeId }, signal });
        onAbort(channel.closed, onAbort(signal, channel.close));
        await channel.send(JSON.stringify({ task: asked, timeout_s: timeoutMs && timeoutMs / 1000 }));
        for await (const output of outputsOf(channel, { note })) if ("type" in output && output.type === "ready") break;
        await tell(channel, { type: "go" });
        return channel;
      };
      return { nodeId, note, open };
    });
    return work(places, signal);
  });
}

async function nodesFor(
  hub: OperatorClient,
  env: string,
  task: Task,
  fits: (view: NodeStackView) => boolean,
): Promise<string[]> {
  const stack = "stack" in task ? task.stack : undefined;
  const { nodes, stacks } = await hub.call(fleetApi.fleet, { query: { env, stack } });
  const having = new Set(stacks.filter(fits).map(({ node_id }) => node_id));
  const chosen = nodes.filter(({ node_id, state }) => state !== "revoked" && (!stack || having.has(node_id)));
  if (chosen.length > 0) return chosen.map(({ node_id }) => node_id);
  const remedy = `\`tugd fleet --env ${env}\` shows what runs where.`;
  throw stack
    ? new Failure("STACK_UNKNOWN", `No node of ${env} runs ${stack}.`, { remedy })
    : new Failure("NOT_FOUND", `${env} has no nodes.`, { remedy: "Add one with `tugd node add`." });
}

async function onThisHost<T>(flags: TaskFlags, signal: AbortSignal, work: (place: Place) => Promise<T>): Promise<T> {
  // What it would log comes as notes.
  const [{ node }, { perform, serveTask }] = await Promise.all([
    openNode(flags, silentLog),
    import("../../node/tasks/serve.ts"),
  ]);
  const http = undiciHttp();
  const caller = { actor: "Someone on this host", privileged: true, stacks: [] };
  const served: Promise<void>[] = [];
  const open = async (task: Task): Promise<Channel> => {
    const [own, channel] = channelPair();
    onAbort(signal, own.close);
    served.push(serveTask({ node, http, channel, stopping: signal }, (on) => perform(on, { task, ...caller })));
    return own;
  };
  try {
    return await work({ nodeId: null, open, note: (text) => void process.stderr.write(`${printable(text)}\n`) });
  } finally {
    void Promise.all(served).then(() => closeIfStillAlive(http, node.engine));
  }
}

/** What a task sends, up to its `end`, after which the channel is closed. Its failure is thrown. */
export async function* outputsOf(channel: Channel, place: Pick<Place, "note">): AsyncIterable<Output | Buffer> {
  for (;;) {
    const frame = await channel.receive();
    if (frame === undefined) throw new Failure("INTERRUPTED", "The stream ended before the task had.");
    // A later version may send more than this one knows.
    const output = typeof frame === "string" ? readMessage(outputSchema, frame) : frame;
    if (output === undefined) continue;
    if (Buffer.isBuffer(output)) yield output;
    else if (output.type === "note") place.note(output.text);
    else if (output.type !== "end") yield output;
    else {
      channel.close();
      if (output.failure) throw failureIn(output.failure);
      return yield output;
    }
  }
}

export function resultIn<T>(schema: z.ZodType<T>, result: unknown): T {
  const parsed = schema.safeParse(result);
  if (parsed.success) return parsed.data;
  throw new Failure("FAILURE_UNKNOWN", "The node gave an answer that this tugd cannot read.", {
    remedy: "Use the version of tugd that the node has.",
  });
}

/** Runs a task that only gives a result. */
export async function resultOf<T>(place: Place, task: Task, schema: z.ZodType<T>): Promise<T> {
  let result: unknown;
  for await (const output of outputsOf(await place.open(task), place)) if ("result" in output) result = output.result;
  return resultIn(schema, result);
}

/** Resolves when the stream has taken the data, with false if its reader has gone. */
export function written(stream: NodeJS.WriteStream, data: string | Buffer): Promise<boolean> {
  return new Promise((resolve) => stream.write(data, (error) => resolve(!error)));
}
