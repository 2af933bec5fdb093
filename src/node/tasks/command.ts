// `exec` and `run`: a command in a service's container, or in a new one like it, joined to the caller's channel.

import { Failure } from "../../core/failure.ts";
import { BytesSender } from "../../platform/bytes-sender.ts";
import { type Channel, onAbort } from "../../platform/channel.ts";
import type { Attached } from "../../platform/engine/streams.ts";
import { inputSchema, readMessage, STREAM, type Start, type TaskOf } from "../../protocol/tasks.ts";
import { LOCK_WAIT_MS, releasedFailure } from "../stack/by-hand.ts";
import { membersOf } from "../stack/health/findings.ts";
import { stackContainers } from "../stack/health/unlabelled.ts";
import { type LockedStack, type Stack, viewStack, withStack } from "../stack/stack.ts";
import { type Release, readRelease } from "../stack/state/release-record.ts";
import { withPatternOf } from "../stack/steps/one-off.ts";
import { Pace } from "./pace.ts";
import type { Serving } from "./serve.ts";

export async function runCommand(
  serving: Serving,
  task: TaskOf<"exec" | "run">,
  caller: Omit<Start, "task">,
): Promise<{ exit_code: number }> {
  const { node, channel, signal } = serving;
  const attached = await (task.kind === "exec"
    ? execIn(await viewStack(node, task.stack), task, caller, signal)
    : withStack(node, task.stack, { waitMs: LOCK_WAIT_MS, signal }, (stack) => runNew(stack, task, caller, signal)));
  let ended: Promise<void> | undefined;
  const end = (): Promise<void> => (ended ??= attached.end().catch(() => undefined));
  const stopListening = onAbort(signal, end);
  const pace = task.paced ? new Pace() : undefined;
  void passInput(channel, attached, task.terminal !== undefined, pace);
  const sender = new BytesSender(channel);
  try {
    for await (const { stream, data } of attached.output) {
      await sender.write(STREAM[stream], data);
      if (pace) await pace.sent(data.length);
    }
    signal.throwIfAborted();
    return { exit_code: (await attached.exitCode()) & 0xff };
  } finally {
    void sender.flush();
    stopListening();
    await end();
  }
}

async function passInput(
  channel: Channel,
  { input, resize }: Attached,
  hasTerminal: boolean,
  pace?: Pace,
): Promise<void> {
  for (let frame = await channel.receive(); frame !== undefined; frame = await channel.receive()) {
    const message = readMessage(inputSchema, frame);
    if (message?.type === "resize") await resize(message);
    else if (message?.type === "drawn") pace?.drawn(message.bytes);
    else if (!input.writable) continue;
    // The engine would stop sending a terminal's output too.
    else if (message?.type === "eof") hasTerminal ? input.write("\x04") : input.end();
    else if (typeof frame !== "string") {
      // A command may take no more input until its output has been read.
      pace?.deaf(true);
      await new Promise((resolve) => input.write(frame, resolve));
      pace?.deaf(false);
    }
  }
  pace?.deaf(true);
}

/** The hub has judged by what the node last told it, and a deploy may have come since. */
async function admit(stack: Stack, { privileged }: Omit<Start, "task">): Promise<Release> {
  const { node, name, paths, journal } = stack;
  const { current, intent, released } = journal;
  if (released) throw releasedFailure(name);
  if (!current)
    throw new Failure("CONFLICT", `No release of ${name} is on this node.`, { remedy: "Deploy one first." });
  const ids = [current.release, ...(intent?.kind === "deploy" ? [intent.release] : [])];
  const releases = await Promise.all(ids.map((id) => readRelease(node.disk, paths, id)));
  if (!privileged && releases.some(({ manifest }) => manifest.allow_privileged)) {
    throw new Failure("FORBIDDEN", `${name} has \`allow_privileged\`, so this token may run no command in it.`, {
      remedy: "Use a token that was made with `tugd token create --privileged`.",
    });
  }
  return releases[0] as Release;
}

function requireService({ name }: Stack, { services }: Release, service: string): void {
  if (Object.hasOwn(services, service)) return;
  throw new Failure("USAGE", `${name} has no service ${service}.`, {
    remedy: `It has: ${Object.keys(services).join(", ")}.`,
  });
}

async function execIn(
  stack: Stack,
  task: TaskOf<"exec">,
  caller: Omit<Start, "task">,
  signal: AbortSignal,
): Promise<Attached> {
  const { node, name, log } = stack;
  const { service, index = 1 } = task;
  const running = membersOf(await stackContainers(stack), service)
    .filter(({ state }) => state === "running")
    .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  // Read again, so that it is no older than the containers.
  const release = await admit(await viewStack(node, name), caller);
  const container = running[index - 1];
  if (!container) {
    requireService(stack, release, service);
    if (running.length > 0) throw new Failure("USAGE", `Only ${running.length} of ${service}'s containers run.`);
    throw new Failure("CONTAINER_STOPPED", `No container of ${service} runs.`, {
      remedy: `\`tugd logs ${name}\` may tell why, and \`tugd run\` starts a new one for a command.`,
    });
  }
  signal.throwIfAborted();
  log.info(`${caller.actor} runs a command in ${container.name}.`);
  return (await node.engine.streams()).exec(container.id, task);
}

/** Holds the lock and the reservation until the container has started, and not while its command runs. */
async function runNew(
  stack: LockedStack,
  task: TaskOf<"run">,
  caller: Omit<Start, "task">,
  signal: AbortSignal,
): Promise<Attached> {
  const { service } = task;
  const release = await admit(stack, caller);
  requireService(stack, release, service);
  return withPatternOf(stack, { release, service, purpose: "resume", signal }, async (pattern, as) => {
    stack.log.info(`${caller.actor} runs a command in a new container of ${service}.`);
    return (await stack.node.engine.streams()).runInPlaceOf(pattern, as, task);
  });
}
