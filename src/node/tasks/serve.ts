// Runs a task over its channel, whether that leads to the hub or to a command on this host.
import { Failure, isFailure, toFailure } from "../../core/failure.ts";
import { type Channel, onAbort } from "../../platform/channel.ts";
import type { Http } from "../../platform/http/http.ts";
import { logFrom } from "../../platform/log.ts";
import { pathOf } from "../../protocol/routes/contract.ts";
import { takeTask } from "../../protocol/routes/tasks.ts";
import { endWith, readMessage, readsBackups, type Start, startSchema, tell } from "../../protocol/tasks.ts";
import type { Agent } from "../agent/agent.ts";
import { runChecks } from "../agent/doctor/doctor.ts";
import { pauseStack, requireStack, restartStack, resumeStack } from "../stack/by-hand.ts";
import type { Node } from "../stack/node.ts";
import type { StackResult } from "../stack/result.ts";
import type { SecretSource } from "../stack/spec.ts";
import { runCommand } from "./command.ts";
import { streamLogs } from "./logs.ts";
import { measureTop, nodeStatus } from "./look.ts";

const MAX_TASKS = 32;
const MAX_NOTE_CHARS = 4000;

export interface Serving {
  readonly node: Node;
  readonly http: Http;
  readonly channel: Channel;
  /** Fires when the caller has gone, or this process stops. */
  readonly signal: AbortSignal;
  /** Only for the latter. */
  readonly stopping: AbortSignal;
  /** The node's own way to its secrets, beneath this mount of the vault. */
  readonly secrets?: ((mount: string) => SecretSource) | undefined;
}

interface Taking {
  readonly signal: AbortSignal;
  /** How many tasks run already. */
  readonly others: number;
  onStart(): void;
  /** The task follows logs, and so has no end of its own. */
  onFollow(): void;
  onChange(stack: string): void;
}

export async function takeFromHub({ node, http, hub }: Agent, id: string, taking: Taking): Promise<void> {
  if (!hub) return;
  const call = { what: "the request for a task", signal: taking.signal };
  const channel = await hub.dial(pathOf(takeTask, { params: { id } }), call);
  const stopListening = onAbort(taking.signal, channel.close);
  const first = await channel.receive().finally(stopListening);
  if (first === undefined) return;
  taking.onStart();
  const start = readMessage(startSchema, first);
  if (start?.task.kind === "logs" && start.task.follow) taking.onFollow();
  await serveTask({ node, http, channel, stopping: taking.signal }, async (serving) => {
    if (!start)
      throw new Failure("AGENT_TOO_OLD", "This node's agent does not know that task.", { remedy: "Upgrade it." });
    const { task, actor } = start;
    const stack = "stack" in task ? task.stack : undefined;
    node.log.info(`Running the task ${task.kind} for ${actor}.`, { stack });
    if (taking.others >= MAX_TASKS)
      throw new Failure("AGENT_BUSY", `This node runs ${MAX_TASKS} tasks already.`, { remedy: "Try again later." });
    if (task.kind === "exec" || task.kind === "run") refuseRemoteExec(node);
    try {
      return await perform({ ...serving, secrets: (mount) => hub.credentials.secrets({ mount }) }, start);
    } catch (error) {
      // Its remedy names the node's other stacks, which the token may not be meant to see.
      if (isFailure(error, "STACK_UNKNOWN")) throw new Failure(error.code, `This node has no stack ${stack} yet.`);
      throw error;
    } finally {
      if (stack && task.kind !== "logs") taking.onChange(stack);
    }
  });
}

/** Whoever can run a command can run code that nobody signed, and the hub is not trusted with that. */
function refuseRemoteExec({ config: { remote_exec, trusted_keys } }: Node): void {
  if (remote_exec ?? trusted_keys === undefined) return;
  const why =
    remote_exec === false ? "has `remote_exec: false`" : "has `trusted_keys`, and so runs only signed bundles";
  throw new Failure("FORBIDDEN", `This node takes no commands from the hub: its config ${why}.`, {
    remedy: "Run it on that host without --env, or set `remote_exec: true` in its config.",
  });
}

/** Sends how `work` ended, and then waits for the caller to close the channel: only then has all of it arrived. */
export async function serveTask(
  { node, http, channel, stopping }: Omit<Serving, "signal">,
  work: (serving: Serving) => Promise<unknown>,
): Promise<void> {
  const interrupt = (): void => {
    void tell(channel, endWith(new Failure("NODE_UNAVAILABLE", "The node's agent has stopped, and the task with it.")));
    channel.close();
  };
  const stopListening = onAbort(stopping, interrupt);
  try {
    channel.closed.throwIfAborted();
    const result = await work({ node, http, channel, signal: channel.closed, stopping });
    await tell(channel, { type: "end", result });
  } catch (error) {
    await tell(
      channel,
      endWith(toFailure(error), (text) => node.redactor.redact(text)),
    );
  }
  // Input that is left unread would hold up the closing.
  while ((await channel.receive()) !== undefined);
  stopListening();
}

export async function perform(serving: Serving, start: Start): Promise<unknown> {
  const { node, http, signal, stopping } = serving;
  const { task, stacks } = start;
  if ("stack" in task && task.kind !== "send" && !readsBackups(task)) await requireStack(node, task.stack);
  switch (task.kind) {
    case "status":
      return nodeStatus(node, http, stacks);
    case "top":
      return measureTop(node, stacks, signal);
    case "doctor": {
      const checks = await runChecks(node, http, node.configFile ?? "");
      return { checks: checks.map((check) => ({ ...check, detail: node.redactor.redact(check.detail) })) };
    }
    case "send":
      return (await import("../stack/move/send.ts")).sendData(node, task, serving.channel);
    case "logs":
      return streamLogs(serving, task);
    case "snapshot-create":
    case "snapshot-list":
    case "snapshot-delete":
    case "snapshot-measure":
      return (await import("./snapshots.ts")).serveSnapshots(narrated(serving), task, signal);
    case "restart":
      return resultValue(await restartStack(narrated(serving), task.stack, task.service, { signal, stopping }));
    case "pause":
      return resultValue(await pauseStack(narrated(serving), task.stack, task.stop, signal));
    case "resume":
      return resultValue(await resumeStack(narrated(serving), task.stack, signal));
    case "exec":
    case "run":
      return runCommand(serving, task, start);
    case "backup-create":
    case "backup-verify":
    case "backup-list":
    case "backup-open":
      return (await import("./backup.ts")).serveBackup({ ...serving, node: narrated(serving) }, task, start);
  }
}

function resultValue({ result, sha, failure, detail, containers, containerLogs }: StackResult): object {
  return { result, sha, code: failure?.code ?? null, detail, containers, cause: failure && containerLogs };
}

/** The node, with a log that the caller sees too. */
function narrated({ node, channel }: Serving): Node {
  const log = logFrom((level, message, fields) => {
    node.log[level](message, fields);
    const text = node.redactor.redact(message).slice(0, MAX_NOTE_CHARS);
    if (level !== "debug") void tell(channel, { type: "note", text });
  });
  return { ...node, log };
}
