import { hostname, release, type } from "node:os";
import { FEATURES } from "../../bundle/features.ts";
import type { Checkin } from "../../protocol/checkin.ts";
import { SPECS_FEATURE } from "../../protocol/spec.ts";
import type { Agent } from "./agent.ts";
import type { AgentState } from "./memory.ts";

const ENGINE_FACTS_KEPT_MS = 300_000;
const COMPOSE_VERSION_KEPT_MS = 86_400_000;

/** What cannot be found out is null: nothing here may prevent a check-in. */
export async function hostFacts(agent: Agent, engineAnswers: boolean): Promise<Checkin["host"]> {
  const { config } = agent.node;
  const info = engineAnswers ? await engineFacts(agent) : undefined;
  agent.memory.state.engine = info;
  return {
    hostname: hostname(),
    os: type(),
    kernel: release(),
    site: config.site ?? null,
    transport: config.transport ?? null,
    supports: [...Object.keys(FEATURES), SPECS_FEATURE],
    laptop_mode: config.laptop_mode,
    docker_version: info?.version ?? null,
    compose_version: await composeVersion(agent, info),
    free_bytes: await freeBytes(agent.node, info),
  };
}

/** Of the fullest place that images fill. An engine in a virtual machine has its folders out of sight. */
async function freeBytes({ disk, stateDir }: Agent["node"], info: AgentState["engine"]): Promise<number | null> {
  const roots = info ? [info.root, ...(info.other_roots ?? [])] : [];
  const free = (await Promise.all(roots.map((root) => disk.freeBytes(root).catch(() => [])))).flat();
  return free.length > 0 ? Math.min(...free) : disk.freeBytes(stateDir).catch(() => null);
}

/** The engine runs several programs to answer this, which takes far longer than listing its containers. */
async function engineFacts({ node, memory: { state } }: Agent): Promise<AgentState["engine"]> {
  const { engine, clock, stateDir, bootId: boot_id } = node;
  const known = state.engine;
  if (known?.boot_id === boot_id && Math.abs(clock.now() - known.asked_ms) < ENGINE_FACTS_KEPT_MS) return known;
  const info = await engine.info().catch(() => undefined);
  const [root = stateDir, ...other_roots] = info?.storageRoots ?? [];
  return info && { version: info.version, root, other_roots, asked_ms: clock.now(), boot_id };
}

/** Asking Compose costs more than the rest of an idle tick, so its answer is kept while it is likely to hold. */
async function composeVersion({ node, memory: { state } }: Agent, info: AgentState["engine"]): Promise<string | null> {
  const context = `${node.bootId} ${info?.version} ${node.compose.stamp()}`;
  const now = node.clock.now();
  const known = state.compose;
  if (known?.context === context && Math.abs(now - known.asked_ms) < COMPOSE_VERSION_KEPT_MS) return known.version;
  const version = await node.compose.version().catch(() => null);
  state.compose = version === null ? undefined : { version, asked_ms: now, context };
  return version;
}
