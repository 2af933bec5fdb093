import type { Agent } from "../agent.ts";
import { reportOf } from "../report.ts";
import { enforcerOf } from "./enforcer.ts";
import { type Sweep, sweep } from "./sweep.ts";

/** Placement's part of a tick. What it takes down is reported to the hub with the next delivery. */
export async function enforcePlacement({ node, http, hub, outbox }: Agent, signal: AbortSignal): Promise<Sweep> {
  const enforcer = enforcerOf(node, http);
  if (!enforcer) return { outcomes: [], failures: [], unfinished: false };
  const swept = await sweep(node, enforcer, signal);
  for (const outcome of swept.outcomes) {
    const concernsHub = hub && (node.config.compose_project ?? outcome.stack) === outcome.stack;
    const report = concernsHub && reportOf(outcome, node.redactor);
    if (report) outbox.keep(report);
  }
  return swept;
}
