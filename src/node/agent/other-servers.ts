// The adapter for a server that knows no specs: another tenancy server, or a hub of tugd 0.1. Its directives become
// specs, and it gets the heartbeats from which such a server learns how a stack stands.
import type { Failure } from "../../core/failure.ts";
import { createQueue, type Queue } from "../../core/queue.ts";
import type { Directive, StackStatus } from "../../protocol/checkin.ts";
import { type Reply, readCheckinReply } from "../../protocol/checkin-reply.ts";
import type { NodeSpec } from "../../protocol/spec.ts";
import type { View } from "../stack/observe.ts";
import { LOG_TAIL_BYTES, type StackResult } from "../stack/result.ts";
import { stackPaths } from "../stack/state/paths.ts";
import { readStackLog } from "../stack/state/stack-log.ts";
import type { Agent } from "./agent.ts";
import type { Outbox } from "./outbox.ts";
import { reportOf } from "./reports.ts";

/** A heartbeat is true only now, so a slow server must not make it old before it is sent. */
const PATIENCE_MS = 1000;

export function readOtherReply({ node, memory }: Pick<Agent, "node" | "memory">, json: unknown): Reply {
  const { directives, prefetch, seats, ...rest } = readCheckinReply(json, node.config.compose_project);
  memory.state.baking = directives.flatMap(({ name, baking }) => (baking ? name : []));
  const specs = new Map<string, NodeSpec>();
  for (const directive of prefetch) specs.set(directive.name, { ...specOf(directive), holds: [{ kind: "placement" }] });
  for (const directive of directives) specs.set(directive.name, specOf(directive));
  for (const { stack, directive, ...part } of seats) {
    const spec = directive ? specOf(directive) : (specs.get(stack) ?? specOf({ name: stack, action: "none" }));
    specs.set(stack, { ...spec, holds: [...spec.holds, { kind: "lockstep", ...part, witness: !directive }] });
  }
  return { ...rest, specs: [...specs.values()], wantsHeartbeats: true };
}

function specOf(directive: Directive): NodeSpec {
  const { name: stack, action, desired_sha: sha, bundle_url } = directive;
  const spec: NodeSpec = {
    stack,
    generation: directive.generation ?? null,
    revision: null,
    holds: [],
    frozen: directive.frozen === true,
    accept_loss: directive.accept_loss ?? undefined,
    had_data: directive.had_data ?? undefined,
  };
  if (action === "down") {
    const volumes = directive.keep_volumes ? "keep" : directive.purge_volumes ? "purge" : undefined;
    return { ...spec, revision: "absent", volumes };
  }
  if (action === "none" || !sha || !bundle_url) return spec;
  const retained = { release_id: directive.release_id ?? null, with_secrets: directive.retained_secrets === true };
  const revision = {
    sha,
    bundle_url,
    vars: directive.vars ?? {},
    allow_rollback: directive.allow_rollback === true,
    published: directive.published ?? undefined,
    pull: directive.pull === true,
    retained: directive.retained ? retained : undefined,
    limits: directive.limits ?? undefined,
  };
  return { ...spec, revision };
}

/** Adds what a rollout of such a hub asks of the stacks that it is watching. */
export function withUptimes({ node, memory }: Agent, views: readonly View[], statuses: StackStatus[]): StackStatus[] {
  return statuses.map((status, index) => {
    if (!status.release_id || !memory.state.baking?.includes(status.name)) return status;
    const { health, starts, loops } = views[index]?.observed.health ?? {};
    const upMs = node.clock.now() - (starts?.lastMs ?? 0);
    const crash_loop = loops && { detail: loops.fact, ago_ms: upMs };
    return { ...status, steadiness: { steady_ms: health === "healthy" ? upMs : 0, crash_loop } };
  });
}

/** Heartbeats go one after another. Side by side, each stack would keep a connection of its own open on the server. */
const queues = new WeakMap<Outbox, Queue>();

export async function sendHeartbeat(
  { node, hub, outbox }: Agent,
  reply: Pick<Reply, "cursor">,
  summary: StackResult,
  signal: AbortSignal,
): Promise<Failure | undefined> {
  // A server with no long polls may keep only the latest report, so even a heartbeat must carry the log.
  const needsLog = reply.cursor === undefined && summary.logTail === "";
  const paths = stackPaths(node.stateDir, summary.stack);
  const logTail = needsLog ? await readStackLog(node.disk, paths, LOG_TAIL_BYTES) : summary.logTail;
  const report = reportOf({ ...summary, logTail, work: undefined }, node.redactor);
  if (!hub || !report) return undefined;

  const queue = queues.get(outbox) ?? createQueue();
  queues.set(outbox, queue);
  const patience = new AbortController();
  const end = (): void => patience.abort();
  node.clock.sleep(PATIENCE_MS, patience.signal).then(end, end);
  const leave = await queue.enter(patience.signal).catch(() => undefined);
  end();
  return outbox.sendNow(hub, report, signal).finally(leave);
}
