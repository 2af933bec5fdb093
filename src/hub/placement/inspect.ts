import { toFailure } from "../../core/failure.ts";
import { clipped } from "../../core/text.ts";
import { exchange, type HttpReply, type Server, urlAt } from "../../platform/http/http.ts";
import { errorSchema } from "../../protocol/checkin.ts";
import { deploymentStateSchema } from "../../protocol/placement/authority.ts";
import type { Hub } from "../hub.ts";
import { batches } from "../store/batches.ts";
import { askOverPolls } from "./questions.ts";
import type { Probe, ProbeResult } from "./rules/state.ts";
import { httpOf, inspectTimeoutMs } from "./settings.ts";

const NODE: Server = { name: "endpoint", unreachable: "PLACEMENT_UNAVAILABLE", insecureHttp: true };
const QUESTIONS_AT_ONCE_PER_NODE = 8;
const MAX_ANSWER_BYTES = 1024 * 1024;

/** Asks every node at once, and gives one result for each probe. Never call it inside a transaction. */
export async function inspect(hub: Hub, envId: string, probes: readonly Probe[]): Promise<ProbeResult[]> {
  if (probes.length === 0) return [];
  const bearersOf = await bearers(hub, envId);
  const byAddress = new Map<string, Probe[]>();
  for (const probe of probes.filter(({ address }) => address !== null)) {
    const key = `${probe.node} ${probe.address}`;
    byAddress.set(key, [...(byAddress.get(key) ?? []), probe]);
  }
  const behindNat = probes.filter(({ address }) => address === null);
  const asking = [...byAddress.values()].map((group) => askNode(hub, group, bearersOf));
  return (await Promise.all([askOverPolls(hub, envId, behindNat), ...asking])).flat();
}

type Bearers = (node: string) => string[];

/** A node that was added again may already hold its next token. */
async function bearers(hub: Hub, envId: string): Promise<Bearers> {
  const rows = await hub.db.selectFrom("placement_nodes").selectAll().where("env_id", "=", envId).execute();
  const own = new Map(rows.map((row) => [row.node_id, [row.inspection_token, row.next_inspection_token]]));
  const shared = hub.settings.placement?.sharedToken?.reveal() ?? null;
  return (node) => (own.get(node) ?? [shared]).filter((token) => token !== null);
}

/** A node that fails once is not waited for again. */
async function askNode(hub: Hub, probes: readonly Probe[], bearersOf: Bearers): Promise<ProbeResult[]> {
  const probeResults: ProbeResult[] = [];
  for (const batch of batches(probes, QUESTIONS_AT_ONCE_PER_NODE)) {
    const failed = probeResults.find((probeResult) => "problem" in probeResult);
    const asking = batch.map((probe) =>
      failed ? { ...probe, problem: failed.problem } : ask(hub, probe, bearersOf(probe.node)),
    );
    probeResults.push(...(await Promise.all(asking)));
  }
  return probeResults;
}

async function ask(hub: Hub, probe: Probe, [bearer, ...others]: string[]): Promise<ProbeResult> {
  try {
    const reply = await exchange(httpOf(hub), {
      server: NODE,
      method: "GET",
      url: urlAt(probe.address ?? "", `/deployment-state/${probe.service}`),
      headers: bearer ? { authorization: `Bearer ${bearer}` } : {},
      timeoutMs: inspectTimeoutMs(hub),
      maxBytes: MAX_ANSWER_BYTES,
      signal: hub.stopping,
    });
    if (reply.status === 401 && others.length > 0) return await ask(hub, probe, others);
    const state = reply.status === 200 ? deploymentStateSchema.safeParse(reply.json).data : undefined;
    return state ? { ...probe, state } : { ...probe, problem: problemWith(reply) };
  } catch (error) {
    return { ...probe, problem: reasonOf(error) };
  }
}

function problemWith({ status, json }: HttpReply): string {
  if (status === 200) return "its answer is not a deployment state";
  const detail = clipped(errorSchema.safeParse(json).data?.detail ?? "", 300).replace(/\.$/, "");
  return `it answered ${status}${detail ? ` (${detail})` : ""}`;
}

/** The cause alone, for a sentence that already names what was called. */
export function reasonOf(error: unknown): string {
  return toFailure(error)
    .message.replace(/^.*? could not be reached: /, "")
    .replace(/\.$/, "");
}
