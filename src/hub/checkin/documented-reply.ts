import type { CheckinReply, Directive, StackStatus } from "../../protocol/checkin.ts";
import type { Seat } from "../../protocol/rollouts/member.ts";
import type { NodeSpec, SpecsReply } from "../../protocol/spec.ts";
import { isApplied } from "../../protocol/status.ts";

// The reply for agents that do not read `specs`: 0.1.0, and those of other makers.

type DocumentedReply = CheckinReply & { lockstep?: Seat[]; probe?: string };

interface Bakes {
  /** The stacks whose rollouts want `steadiness` in each check-in. */
  readonly baking: readonly string[];
  readonly probe: string;
}

/** Whether the check-in shows the spec's revision. An agent that knows no generations is judged by the sha alone. */
export function isCarriedOut({ revision, generation }: NodeSpec, status: StackStatus | undefined): boolean {
  if (!revision || revision === "absent" || !status?.applied_sha) return false;
  const running = {
    sha: status.applied_sha,
    generation: status.generation === undefined ? generation : status.generation,
  };
  return isApplied({ sha: revision.sha, generation }, running);
}

/** A held release is kept out of `stacks`, where an agent that knows nothing of its hold would start it. */
export function documentedReply(
  { specs, vault, cursor }: SpecsReply,
  statuses: ReadonlyMap<string, StackStatus>,
  { baking, probe }: Bakes,
): DocumentedReply {
  const reply: DocumentedReply = { stacks: [], vault, cursor };
  for (const spec of specs) {
    const { stack, holds } = spec;
    const directive = directiveFor(spec, statuses.get(stack));
    if (baking.includes(stack)) directive.baking = true;
    const lockstep = holds.find((hold) => hold.kind === "lockstep");
    if (lockstep) {
      const { kind: _, witness, ...seat } = lockstep;
      reply.lockstep = [...(reply.lockstep ?? []), { ...seat, stack, directive: witness ? null : directive }];
      if (!witness || spec.generation === null) continue;
    }
    if (directive.action === "apply" && holds.some(({ kind }) => kind === "placement")) {
      reply.prefetch = [...(reply.prefetch ?? []), directive];
    } else reply.stacks.push(directive);
  }
  if (probe) reply.probe = probe;
  return reply;
}

function directiveFor(spec: NodeSpec, status: StackStatus | undefined): Directive {
  const { stack: name, generation, frozen, revision, volumes, accept_loss } = spec;
  if (revision === null) return { name, generation, frozen, action: "none" };
  if (revision === "absent") {
    const keep = volumes === "keep" && { keep_volumes: true };
    return { name, generation, frozen, action: "down", purge_volumes: volumes === "purge", ...keep };
  }
  const { sha: desired_sha, vars, retained } = revision;
  if (isCarriedOut(spec, status)) return { name, generation, frozen, desired_sha, vars, accept_loss, action: "none" };
  return {
    name,
    generation,
    frozen,
    desired_sha,
    vars,
    accept_loss,
    action: "apply",
    bundle_url: revision.bundle_url,
    allow_rollback: revision.allow_rollback,
    had_data: spec.had_data,
    published: revision.published,
    pull: revision.pull,
    limits: revision.limits,
    ...(retained && { retained: true, release_id: retained.release_id }),
    ...(retained?.with_secrets && { retained_secrets: true }),
  };
}
