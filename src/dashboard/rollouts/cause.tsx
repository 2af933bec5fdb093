// Why a rollout halted. By then its nodes are back on the release before, and healthy, so no other card tells of it.
import type { VNode } from "preact";
import type { RolloutSummary } from "../../protocol/rollouts/operator.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { LogTail } from "../parts/log.tsx";

const EVERY_MS = 30_000;

async function readCause({ id, stack, sha }: RolloutSummary, signal: AbortSignal) {
  const { nodes } = await get("/v1/rollouts/:id", { params: { id }, signal });
  const node = nodes.find(({ state }) => state === "failed")?.node_id;
  if (!node) return undefined;
  const { reports } = await get("/v1/nodes/:node", { params: { node }, query: { stack, logs: "failures" }, signal });
  const text = reports.find((report) => report.result === "failed" && report.sha === (sha ?? report.sha))?.cause;
  return text ? { node, text } : undefined;
}

export function HaltCause({ rollout }: { rollout: RolloutSummary }): VNode | null {
  const { id, state, version } = rollout;
  const hasHalted = state === "halted" && !version;
  const load = async (signal: AbortSignal) => (hasHalted ? readCause(rollout, signal) : undefined);
  const { data } = useLive(load, [id, hasHalted], { everyMs: EVERY_MS, aside: true });
  return data ? (
    <div class="card step fault">
      <span class="quiet">The last lines on {data.node}</span>
      <LogTail label={`The last lines on ${data.node}`} text={data.text} />
    </div>
  ) : null;
}
