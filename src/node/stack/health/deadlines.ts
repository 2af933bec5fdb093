import { HEALTHY_TIMEOUT_S, MAX_WAIT_S, type Manifest } from "../../../bundle/manifest.ts";
import type { Container, HealthCheck } from "../../../platform/engine/engine.ts";
import type { Release } from "../state/release-record.ts";

/** The engine's default. It runs a check for the first time only after its interval. */
const USUAL_INTERVAL_MS = 30_000;
/** An interval of minutes says how seldom to look at what runs, not how long a start may take. */
const LONGEST_RETRY_MS = 60_000;
/** The engine's own word on a check that keeps failing says more than a time-out, so it gets time to come. */
const SLACK_MS = 10_000;

export const TIMEOUT_HINT = "`healthy_timeout_s` in tugd.yaml sets how long tugd waits.";

/** tugd runs such a check itself until it has passed once. */
export function hasLongInterval(check: HealthCheck | undefined): check is HealthCheck {
  return check !== undefined && check.intervalMs > USUAL_INTERVAL_MS;
}

/** Whether the author has set `healthy_timeout_s`. Every bundle carries the default. */
export function hasFixedTimeout({ healthy_timeout_s, healthy_timeout_typed }: Manifest): boolean {
  return healthy_timeout_typed === true || healthy_timeout_s !== HEALTHY_TIMEOUT_S;
}

/** How long a container gets to become healthy, to settle or to finish. */
export function deadlineMs(
  { manifest, services }: Pick<Release, "manifest" | "services">,
  { service, check }: Pick<Container, "service"> & { readonly check?: HealthCheck | undefined },
): number {
  const leastMs = Math.max(manifest.healthy_timeout_s, manifest.settle_s + 1) * 1000;
  if (hasFixedTimeout(manifest)) return leastMs;
  const ownMs = services[service]?.role === "one-shot" ? manifest.job_timeout_s * 1000 : check ? checkMs(check) : 0;
  return Math.max(leastMs, Math.min(ownMs, MAX_WAIT_S * 1000));
}

function checkMs(check: HealthCheck): number {
  const { startPeriodMs, retries, intervalMs, timeoutMs } = check;
  const triesMs = hasLongInterval(check)
    ? retries * Math.min(intervalMs, LONGEST_RETRY_MS) + timeoutMs
    : retries * (intervalMs + timeoutMs);
  return startPeriodMs + triesMs + SLACK_MS;
}
