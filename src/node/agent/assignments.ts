import { isHubAuthority } from "../../platform/config-schema.ts";
import type { Directive } from "../../protocol/checkin.ts";
import type { Seat } from "../../protocol/rollouts/member.ts";
import type { Order } from "../stack/spec.ts";
import type { Agent } from "./agent.ts";
import type { Round } from "./check-in.ts";
import { downloadBundle } from "./download.ts";
import type { HubLink } from "./hub-link.ts";

/** One stack's part in a round. */
export interface Assignment {
  readonly stack: string;
  readonly order: Order;
  /** The hub spoke of this stack, and so expects its heartbeat. */
  readonly directed: boolean;
  /** The order asks for something that does not run yet, which can take minutes. */
  readonly deploys: boolean;
  /** The node's part in the stack's lockstep rollout. An `apply` that comes with one must wait for clearance. */
  readonly seat?: Seat | undefined;
  /** The hub has answered, and has nothing for this stack to hold. */
  readonly holdsNothing?: boolean | undefined;
  /** A server with no long polls may keep only the latest report, so even a heartbeat must carry the log. */
  readonly alwaysLog?: boolean | undefined;
}

/** Silence is not an order: such a stack is only kept running. */
export function undirected(stack: string): Assignment {
  return { stack, order: { kind: "keep" }, directed: false, deploys: false };
}

/** The one place where the hub's reply becomes orders: one for each stack that it names or that is on this node. */
export function assign(agent: Agent, { stacks, instructions }: Round): Assignment[] {
  const assignments = new Map(stacks.map(({ name }) => [name, undirected(name)]));
  const { hub } = agent;
  if (!hub || !instructions) return [...assignments.values()];
  // Admission holds a prefetch back once it is pulled; with no admission by this hub, it would start.
  const prefetch = isHubAuthority(agent.node.config) ? instructions.prefetch : [];
  const seated = instructions.seats.flatMap((seat) => seat.directive ?? []);
  for (const directive of [...prefetch, ...instructions.directives, ...seated]) {
    const order = orderFor(agent, hub, directive, instructions.kvMount);
    const status = stacks.find(({ name }) => name === directive.name);
    const deploys =
      order.kind === "apply" &&
      (order.target.sha !== status?.applied_sha || order.target.generation !== (status.generation ?? null));
    assignments.set(directive.name, { stack: directive.name, order, directed: true, deploys });
  }
  for (const { stack } of instructions.seats) if (!assignments.has(stack)) assignments.set(stack, undirected(stack));
  return [...assignments.values()].map((assignment) => {
    const seat = instructions.seats.find(({ stack }) => stack === assignment.stack);
    return { ...assignment, seat, holdsNothing: !seat?.directive, alwaysLog: instructions.cursor === undefined };
  });
}

function orderFor(agent: Agent, hub: HubLink, directive: Directive, kvMount: string | undefined): Order {
  const { name: stack, action, desired_sha: sha, bundle_url: url } = directive;
  const generation = directive.generation ?? null;
  if (action === "down") {
    const [purgeVolumes, neverPurge] = [directive.purge_volumes === true, directive.keep_volumes === true];
    return { kind: "down", purgeVolumes, neverPurge, generation };
  }
  const upkeep = {
    secrets: hub.credentials.secrets({ mount: kvMount, deploy: `${stack} ${sha} ${generation}` }),
    frozen: directive.frozen === true,
    acceptLoss: directive.accept_loss ?? undefined,
  };
  if (action === "none" || !sha || !url) return { kind: "keep", ...upkeep };
  return {
    kind: "apply",
    ...upkeep,
    target: {
      sha,
      origin: "hub",
      generation,
      allowRollback: directive.allow_rollback === true,
      vars: directive.vars ?? {},
      retained: directive.retained
        ? { releaseId: directive.release_id ?? undefined, withSecrets: directive.retained_secrets === true }
        : undefined,
      limits: directive.limits ?? undefined,
      published: directive.published ?? undefined,
      pull: directive.pull === true,
      hadData: directive.had_data ?? undefined,
      fetch: (signal) => downloadBundle(agent, hub, { stack, sha, url }, signal),
    },
  };
}
