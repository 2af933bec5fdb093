import { type Failure, toFailure } from "../../core/failure.ts";
import { VERSION } from "../../core/version.ts";
import { isHubAuthority } from "../../platform/config-schema.ts";
import type { Container } from "../../platform/engine/engine.ts";
import type { Checkin, StackStatus } from "../../protocol/checkin.ts";
import { type Instructions, readCheckinReply } from "../../protocol/checkin-reply.ts";
import { agentApi } from "../../protocol/routes/agent.ts";
import type { Node } from "../stack/node.ts";
import { surveyStacks } from "../stack/survey.ts";
import type { Agent } from "./agent.ts";
import { hostFacts } from "./host-facts.ts";
import { HUB_TIMEOUT_MS } from "./hub-link.ts";

/** What the node saw, and what the hub said to it. */
export interface Round {
  readonly stacks: readonly StackStatus[];
  readonly containers: Container[] | undefined;
  /** Absent with no hub, and when `failure` says why there was no usable reply. */
  readonly instructions?: Instructions | undefined;
  readonly failure?: Failure | undefined;
}

export type LongPoll = Pick<Checkin, "wait_s" | "cursor">;

/** Observes the stacks and tells the hub. A hub that fails is part of the result: the stacks are kept regardless. */
export async function checkIn(agent: Agent, signal: AbortSignal, poll: LongPoll = {}): Promise<Round> {
  const { node, hub, memory } = agent;
  if (!hub) return surveyStacks(node);
  const survey = await surveyStacks(node, memory.state.baking);
  const facts = await hostFacts(agent, survey.containers !== undefined);
  // The daemon's long polls follow one another, whatever its interval.
  const host = poll.wait_s === undefined ? { ...facts, interval_s: node.config.interval_s } : facts;
  try {
    const call = { what: "the check-in", signal, timeoutMs: HUB_TIMEOUT_MS + (poll.wait_s ?? 0) * 1000 };
    const body = { ...describe(node, survey.stacks), host, ...poll };
    const json = await hub.call(agentApi.checkIn, { body, ...call });
    const instructions = readCheckinReply(json, node.config.compose_project);
    memory.state.last_checkin_ms = node.clock.now();
    memory.state.baking = instructions.directives.flatMap(({ name, baking }) => (baking ? name : []));
    memory.state.quiet = hub.quietMs() > 0 ? memory.state.quiet : undefined;
    // A grant that cannot be deleted now, on a read-only disk, goes after a later check-in.
    await hub.credentials.confirmEnrolled().catch((error: unknown) => node.log.warn(String(toFailure(error))));
    return { ...survey, instructions };
  } catch (error) {
    return { ...survey, failure: toFailure(error) };
  }
}

function describe({ config, bootId }: Node, stacks: StackStatus[]): Omit<Checkin, "host"> {
  const sole = stacks.find(({ name }) => name === config.compose_project);
  return {
    env_id: config.env_id ?? "",
    node_id: config.node_id ?? "",
    boot_id: bootId,
    agent_version: VERSION,
    stacks,
    ...(isHubAuthority(config) && { prefetches: true }),
    ...(config.compose_project && { applied_sha: sole?.applied_sha ?? null, containers: sole ? sole.containers : [] }),
  };
}
