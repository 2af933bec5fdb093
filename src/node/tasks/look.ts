// What `status` and `top` show of this node. Neither takes a lock or changes anything.
import { cpus, freemem, loadavg, totalmem } from "node:os";
import type { Container } from "../../platform/engine/engine.ts";
import type { Http } from "../../platform/http/http.ts";
import type { Top } from "../../protocol/tasks.ts";
import { peekAgentState, storedSpecs } from "../agent/memory.ts";
import { enforcerOf } from "../gates/placement/enforcer.ts";
import { type PlacementStatus, placementStatus } from "../gates/placement/status.ts";
import { mountPlaces } from "../stack/data/observe.ts";
import type { Node } from "../stack/node.ts";
import { observeNode } from "../stack/observe.ts";
import { readStatus, type StackState } from "../stack/status-rows.ts";

const SAMPLE_MS = 500;

export interface NodeStatus {
  readonly node_id: string | null;
  readonly env_id: string | null;
  readonly hub: string | null;
  readonly stacks: readonly (StackState & { readonly mounts: Awaited<ReturnType<typeof mountPlaces>> })[];
  readonly placement: PlacementStatus | null;
}

const within = (only: readonly string[], name: string): boolean => only.length === 0 || only.includes(name);

/** Of the stacks in `only`, or of all if that is empty. */
export async function nodeStatus(node: Node, http: Http, only: readonly string[] = []): Promise<NodeStatus> {
  const { node_id = null, env_id = null, hub } = node.config;
  const specs = storedSpecs(await peekAgentState(node).catch(() => undefined));
  const states = (await readStatus(node, specs)).filter(({ name }) => within(only, name));
  const stacks = await Promise.all(states.map(async (one) => ({ ...one, mounts: await mountPlaces(node, one.name) })));
  const enforcer = only.length === 0 && enforcerOf(node, http);
  return {
    node_id,
    env_id,
    hub: hub?.url ?? null,
    stacks,
    placement: enforcer ? await placementStatus(enforcer) : null,
  };
}

export async function measureTop(node: Node, only: readonly string[], signal: AbortSignal): Promise<Top> {
  const { engine, clock, disk, stateDir } = node;
  const [{ storageRoots }, { views }] = await Promise.all([engine.info(), observeNode(node)]);
  const before = cpuTimes();
  const shown = views.filter(({ stack }) => within(only, stack.name));
  const [containers, spaces] = await Promise.all([
    Promise.all(shown.flatMap(({ observed }) => observed.containers ?? []).map((one) => measure(node, one, signal))),
    Promise.all([stateDir, ...storageRoots].map((path) => disk.space(path).catch(() => []))),
    clock.sleep(SAMPLE_MS, signal),
  ]);
  const after = cpuTimes();
  const [fullest] = spaces
    .flat()
    .map(({ usedBytes, freeBytes }) => ({ usedBytes, bytes: usedBytes + freeBytes }))
    .sort((a, b) => b.usedBytes / b.bytes - a.usedBytes / a.bytes);
  return {
    cpus: cpus().length,
    cpu_percent: percent(after.busy - before.busy, after.all - before.all),
    load: loadavg()[0] ?? 0,
    memory_bytes: totalmem(),
    memory_used_bytes: totalmem() - freemem(),
    disk_bytes: fullest?.bytes ?? null,
    disk_used_bytes: fullest?.usedBytes ?? null,
    containers,
  };
}

async function measure(
  { engine, clock }: Node,
  { id, project, service, name, state }: Container,
  signal: AbortSignal,
): Promise<Top["containers"][number]> {
  const streams = await engine.streams();
  // A container that is being restarted may give no figures, and that is when the others' are wanted.
  const sample = async () => {
    const usage = state === "running" ? await streams.usage(id).catch(() => undefined) : undefined;
    return usage && { ...usage, atMs: clock.elapsed() };
  };
  const first = await sample();
  const [details, diskBytes, second] = await Promise.all([
    engine.inspect(id),
    streams.diskBytes(id).catch(() => undefined),
    clock.sleep(SAMPLE_MS, signal).then(sample),
  ]);
  return {
    stack: project,
    service,
    name,
    state,
    cpu_percent: first && second ? percent((second.cpuNs - first.cpuNs) / 1e6, second.atMs - first.atMs) : null,
    memory_bytes: second?.memoryBytes ?? null,
    disk_bytes: diskBytes ?? null,
    restarts: details?.restartCount ?? 0,
  };
}

function cpuTimes(): { busy: number; all: number } {
  const times = cpus().map(({ times }) => times);
  const busy = times.reduce((sum, { user, nice, sys, irq }) => sum + user + nice + sys + irq, 0);
  return { busy, all: times.reduce((sum, { idle }) => sum + idle, busy) };
}

function percent(part: number, whole: number): number | null {
  return part >= 0 && whole > 0 ? Math.round((part / whole) * 1000) / 10 : null;
}
