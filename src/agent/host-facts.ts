import { hostname, release, type } from "node:os";
import type { EngineInfo } from "../clients/engine.ts";
import type { Checkin } from "../protocol/tenancy.ts";
import type { Agent } from "./agent.ts";

const COMPOSE_VERSION_KEPT_MS = 86_400_000;

/** What cannot be found out is null: nothing here may prevent a check-in. */
export async function hostFacts(agent: Agent): Promise<Checkin["host"]> {
  const { config, disk, engine, stateDir } = agent.node;
  const info = await engine.info().catch(() => undefined);
  return {
    hostname: hostname(),
    os: type(),
    kernel: release(),
    site: config.site ?? null,
    transport: config.transport ?? null,
    laptop_mode: config.laptop_mode,
    docker_version: info?.version ?? null,
    compose_version: await composeVersion(agent, info),
    free_bytes: await disk
      .freeBytes(info?.storageRoots[0] ?? stateDir)
      .catch(() => disk.freeBytes(stateDir))
      .catch(() => null),
  };
}

/** Asking Compose costs more than the rest of an idle tick, so its answer is kept while it is likely to hold. */
async function composeVersion(
  { node, memory: { state } }: Agent,
  info: EngineInfo | undefined,
): Promise<string | null> {
  const context = `${node.bootId} ${info?.version}`;
  const now = node.clock.now();
  const known = state.compose;
  if (known?.context === context && Math.abs(now - known.asked_ms) < COMPOSE_VERSION_KEPT_MS) return known.version;
  const version = await node.compose.version().catch(() => null);
  state.compose = version === null ? undefined : { version, asked_ms: now, context };
  return version;
}
