import { Counter, Gauge, Registry } from "prom-client";
import { viewStack } from "../stack/stack.ts";
import { listStacks } from "../stack/state/paths.ts";
import { BACKUP, lastGoodAt, PROOF } from "../stack/state/runs.ts";
import type { Agent } from "./agent.ts";

export const METRICS_CONTENT_TYPE: string = Registry.PROMETHEUS_CONTENT_TYPE;

/** The node's metrics in Prometheus's text format, from what it remembers now. */
export async function renderMetrics({ node, hub, memory: { state } }: Agent): Promise<string> {
  const registry = new Registry();
  const about = (name: string, help: string) => ({ name: `tugd_agent_${name}`, help, registers: [registry] });
  // What is unknown is left out, for a zero would be a claim.
  const seconds = (name: string, help: string, ms: number | undefined): void => {
    if (ms !== undefined) new Gauge(about(name, help)).set(ms / 1000);
  };
  const checkedMs = state.last_checkin_ms;
  seconds("checkin_timestamp_seconds", "When the hub last answered a check-in.", checkedMs);
  seconds("checkin_age_seconds", "Time since then.", checkedMs && Math.max(0, node.clock.now() - checkedMs));
  seconds("token_ttl_seconds", "Time left to the node's vault token.", await hub?.credentials.tokenTtlMs());
  new Gauge(about("undelivered_reports", "Reports kept for the hub.")).set(state.outbox.length);

  const labelNames = ["stack"];
  const deploys = new Counter({ ...about("deploys_total", "Deploys, by result."), labelNames: ["stack", "result"] });
  const spent = new Counter({ ...about("deploy_seconds_total", "Time spent in deploys."), labelNames });
  const last = new Gauge({ ...about("last_deploy_duration_seconds", "How long the last deploy took."), labelNames });
  const rollbacks = new Counter({ ...about("rollbacks_total", "Failed deploys that were undone."), labelNames });
  const heals = new Counter({ ...about("heals_total", "Repairs of the current release."), labelNames });
  for (const { stack, ...totals } of state.totals) {
    for (const result of ["applied", "failed"] as const) deploys.inc({ stack, result }, totals[result]);
    spent.inc({ stack }, totals.deploy_ms / 1000);
    last.set({ stack }, totals.last_deploy_ms / 1000);
    rollbacks.inc({ stack }, totals.rollbacks);
    heals.inc({ stack }, totals.heals);
  }

  const ofRun = { labelNames: ["stack", "run"] };
  const good = new Gauge({ ...about("run_success_timestamp_seconds", "When its last good run began."), ...ofRun });
  const failed = new Gauge({ ...about("run_failed", "1 if its last run failed."), ...ofRun });
  for (const stack of await listStacks(node.disk, node.stateDir)) {
    const { runs = {} } = (await viewStack(node, stack).catch(() => undefined))?.journal ?? {};
    for (const [key, record] of Object.entries(runs)) {
      const goodAt = lastGoodAt(record);
      const run = key === BACKUP || key === PROOF ? key.slice(1) : `schedule/${key}`;
      failed.set({ stack, run }, record.last?.ok === false ? 1 : 0);
      if (goodAt !== undefined) good.set({ stack, run }, goodAt / 1000);
    }
  }
  return registry.metrics();
}
