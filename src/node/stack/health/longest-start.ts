import { DRAIN_S, MAX_WAIT_S } from "../../../bundle/manifest.ts";
import { attempt } from "../../../core/attempt.ts";
import { parseDurationMs } from "../../../core/duration.ts";
import type { HealthCheck } from "../../../platform/engine/engine.ts";
import type { ComposeModel, ComposeService } from "../prepare/render/compose-model.ts";
import { readModel } from "../prepare/stage/model-file.ts";
import type { Stack } from "../stack.ts";
import type { Release } from "../state/release-record.ts";
import { longestPaths } from "../steps/stages.ts";
import { foreseenWay, parallelismOf } from "../swap/ways.ts";
import { deadlineMs } from "./deadlines.ts";

const USUAL: HealthCheck = { command: [], intervalMs: 30_000, timeoutMs: 30_000, startPeriodMs: 0, retries: 3 };

/** How long the release's own limits let it take, from its first job until its last service is healthy. */
export async function longestStartMs(stack: Stack, release: Release): Promise<number> {
  const model = await readModel(stack, release.id);
  const ownMs = new Map<string, number>();
  let inTurnMs = 0;
  for (const [service, { role, image, stop_grace_ms, replicas }] of Object.entries(release.services)) {
    const check = checkOf(model.services[service], (await stack.node.engine.image(image.id))?.check);
    ownMs.set(service, role === "job" ? 0 : deadlineMs(release, { service, check }));
    inTurnMs += stop_grace_ms * replicas + (role === "job" ? release.manifest.job_timeout_s * 1000 : 0);
    if (role === "server" || role === "unknown")
      inTurnMs += swappingMs(release, model, service, ownMs.get(service) ?? 0);
  }
  const before = longestPaths(model, [...ownMs.keys()], ({ on }) => ownMs.get(on) ?? 0);
  const chainMs = Math.max(0, ...[...ownMs].map(([service, ms]) => ms + (before.get(service) ?? 0)));
  // What a job depends on starts before it, and the other services after it.
  const starts = release.manifest.jobs.length > 0 ? 2 : 1;
  return Math.min(inTurnMs + starts * chainMs, MAX_WAIT_S * 1000);
}

/** What a swap or a hold adds: the spare's start and its drain, and for each batch of replicas a drain and a start. */
function swappingMs({ services, manifest }: Release, model: ComposeModel, service: string, startMs: number): number {
  const { writes_data: writesData = true, replicas = 1, stop_grace_ms = 0 } = services[service] ?? {};
  const { way } = foreseenWay({ service, model, writesData, singleOwner: false });
  const drainMs = (manifest.drain_s ?? DRAIN_S) * 1000;
  if (way === "replace" || way === "hold") return way === "hold" ? drainMs : 0;
  const batches = Math.max(1, Math.ceil(replicas / parallelismOf(model.services[service] ?? {})));
  return batches * (startMs + drainMs) + drainMs + stop_grace_ms;
}

/** The engine takes each setting that the service leaves out from the image. */
function checkOf({ healthcheck: own }: ComposeService = {}, ofImage?: HealthCheck): HealthCheck | undefined {
  if (!own) return ofImage;
  if (own.disable || own.test?.[0] === "NONE") return undefined;
  const base = ofImage ?? USUAL;
  const ms = (text: unknown): number => (typeof text === "string" && attempt(() => parseDurationMs(text))) || 0;
  return {
    ...base,
    intervalMs: ms(own.interval) || base.intervalMs,
    timeoutMs: ms(own.timeout) || base.timeoutMs,
    startPeriodMs: ms(own.start_period) || base.startPeriodMs,
    retries: Number(own.retries) || base.retries,
  };
}
