import { hostname, release, type } from "node:os";
import { FEATURES } from "../../bundle/features.ts";
import type { Disk } from "../../platform/disk.ts";
import type { Checkin } from "../../protocol/checkin.ts";
import { MOVES_FEATURE } from "../../protocol/move.ts";
import { SPECS_FEATURE, TASKS_FEATURE, UPGRADES_FEATURE, WAITS_FEATURE } from "../../protocol/spec.ts";
import { JUDGE_UNIT, UNITS_FOLDER } from "../upgrade/program.ts";
import type { Agent } from "./agent.ts";
import type { AgentState } from "./memory.ts";
import { measure, steadied } from "./usage.ts";

const LOCAL_TIME = "/etc/localtime";
const ENGINE_FACTS_KEPT_MS = 300_000;
const COMPOSE_VERSION_KEPT_MS = 86_400_000;

/** What cannot be found out is null: nothing here may prevent a check-in. */
export async function hostFacts(agent: Agent, engineAnswers: boolean): Promise<Checkin["host"]> {
  const { config, program, disk } = agent.node;
  const upgrades = program?.origin === "kit" && (await disk.stat(`${UNITS_FOLDER}/${JUDGE_UNIT}`).catch(() => false));
  const info = engineAnswers ? await engineFacts(agent) : undefined;
  const { state } = agent.memory;
  state.engine = info;
  const { freeBytes, usage } = await measure(agent.node, info);
  // Without the engine its disk is out of sight, which must not pass for that disk having room again.
  if (info) state.usage = steadied(state.usage, usage, agent.node.clock.now());
  return {
    hostname: hostname(),
    os: type(),
    kernel: release(),
    site: config.site ?? null,
    timezone: await timezoneOf(agent.node.disk).catch(() => null),
    transport: config.transport ?? null,
    supports: [...Object.keys(FEATURES), SPECS_FEATURE, TASKS_FEATURE, WAITS_FEATURE, MOVES_FEATURE].concat(
      upgrades ? UPGRADES_FEATURE : [],
    ),
    arch: program?.arch,
    installed_by: program?.origin,
    build: program?.build,
    upgrade_keys: program && config.upgrade_keys.length,
    laptop_mode: config.laptop_mode,
    docker_version: info?.version ?? null,
    compose_version: await composeVersion(agent, info),
    free_bytes: freeBytes,
    usage: state.usage?.figures ?? null,
  };
}

/** As the C library finds it. Asking `Intl` would load megabytes of tables into every tick. */
async function timezoneOf(disk: Disk): Promise<string> {
  const file = process.env.TZ?.replace(/^:/, "") || LOCAL_TIME;
  if (file.startsWith("/") && !(await disk.stat(file))) return "UTC";
  const path = file.startsWith("/") ? await disk.readLink(file).catch(() => undefined) : file;
  // A copy of a zone's file does not say which zone it is.
  const name = path ?? (file === LOCAL_TIME ? String((await disk.read("/etc/timezone")) ?? "").trim() : file);
  return name.replace(/.*zoneinfo\/(posix\/|right\/)?/, "");
}

/** The engine runs several programs to answer this, which takes far longer than listing its containers. */
export async function engineFacts({
  node,
  memory: { state },
}: Pick<Agent, "node" | "memory">): Promise<AgentState["engine"]> {
  const { engine, clock, stateDir, bootId: boot_id } = node;
  const known = state.engine;
  if (known?.boot_id === boot_id && Math.abs(clock.now() - known.asked_ms) < ENGINE_FACTS_KEPT_MS) return known;
  const info = await engine.info().catch(() => undefined);
  const [root = stateDir, ...other_roots] = info?.storageRoots ?? [];
  state.engine = info && { version: info.version, root, other_roots, asked_ms: clock.now(), boot_id };
  return state.engine;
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
