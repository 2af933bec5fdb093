import { type Failure, toFailure } from "../../core/failure.ts";
import { VERSION } from "../../core/version.ts";
import { isHubAuthority } from "../../platform/config-schema.ts";
import type { Checkin, StackStatus, UpgradeStatus } from "../../protocol/checkin.ts";
import { type Reply, readSpecsReply } from "../../protocol/checkin-reply.ts";
import { agentApi } from "../../protocol/routes/agent.ts";
import type { Node } from "../stack/node.ts";
import { observeNode, type View } from "../stack/observe.ts";
import type { Agent } from "./agent.ts";
import { hostFacts } from "./host-facts.ts";
import { HUB_TIMEOUT_MS } from "./hub-link.ts";

/** What the node saw, and what the hub said to it. */
export interface Round {
  readonly views: readonly View[];
  /** Absent with no hub, and when `failure` says why there was no usable reply. */
  readonly reply?: Reply | undefined;
  readonly failure?: Failure | undefined;
  /** What the hub has just heard of an upgrade. */
  readonly toldUpgrade?: UpgradeStatus | undefined;
}

export type LongPoll = Pick<Checkin, "wait_s" | "cursor">;

const otherServers = (): Promise<typeof import("./other-servers.ts")> => import("./other-servers.ts");

/** Observes the stacks and tells the hub. A hub that fails is part of the result: the stacks are kept regardless. */
export async function checkIn(
  agent: Agent,
  statusOf: (view: View) => StackStatus,
  signal: AbortSignal,
  poll: LongPoll = {},
): Promise<Round> {
  const { node, hub, memory } = agent;
  const observed_at = node.clock.now();
  const { views, engineAnswers } = await observeNode(node);
  if (!hub) return { views };
  const statuses = views.map(statusOf);
  const stacks = memory.state.baking?.length ? (await otherServers()).withUptimes(agent, views, statuses) : statuses;
  const facts = await hostFacts(agent, engineAnswers);
  // The daemon's long polls follow one another, whatever its interval.
  const host = poll.wait_s === undefined ? { ...facts, interval_s: node.config.interval_s } : facts;
  try {
    const call = { what: "the check-in", signal, timeoutMs: HUB_TIMEOUT_MS + (poll.wait_s ?? 0) * 1000 };
    const body = { ...describe(node, stacks), observed_at, host, upgrade: memory.state.upgrade, ...poll };
    const json = await hub.call(agentApi.checkIn, { body, ...call });
    const own = readSpecsReply(json);
    if (own) memory.state.baking = undefined;
    const reply = own ?? (await otherServers()).readOtherReply(agent, json);
    // Admission holds a stack that is being moved here back once it is pulled. Without it, the stack would start.
    const specs = reply.specs.filter(
      ({ holds }) => isHubAuthority(node.config) || !holds.some(({ kind }) => kind === "placement"),
    );
    memory.state.specs = specs;
    memory.state.last_checkin_ms = node.clock.now();
    memory.state.quiet = hub.quietMs() > 0 ? memory.state.quiet : undefined;
    // A grant that cannot be deleted now, on a read-only disk, goes after a later check-in.
    await hub.credentials.confirmEnrolled().catch((error: unknown) => node.log.warn(String(toFailure(error))));
    return { views, reply: { ...reply, specs }, toldUpgrade: body.upgrade };
  } catch (error) {
    return { views, failure: toFailure(error) };
  }
}

function describe({ config, bootId, program }: Node, stacks: StackStatus[]): Omit<Checkin, "host"> {
  const sole = stacks.find(({ name }) => name === config.compose_project);
  return {
    env_id: config.env_id ?? "",
    node_id: config.node_id ?? "",
    boot_id: bootId,
    agent_version: program?.version ?? VERSION,
    stacks,
    ...(isHubAuthority(config) && { prefetches: true }),
    ...(config.compose_project && { applied_sha: sole?.applied_sha ?? null, containers: sole ? sole.containers : [] }),
  };
}
