import type { ChangeKind } from "../../protocol/operator.ts";
import type { NodeState, StoredSpec } from "../reconcile/desired.ts";
import { lastGood } from "../reconcile/past.ts";
import { reconcile } from "../reconcile/reconcile.ts";
import { type Revision, varsFor } from "../reconcile/revision.ts";
import { follower, type Rollout, runs } from "../reconcile/spec.ts";
import type { Stack } from "../reconcile/stack.ts";
import { loadRevisions, revisionOf } from "../reconcile/stored-revisions.ts";
import { revisionFor } from "../reconcile/vars.ts";
import { attemptAt, provenRelease, type StatusRecord } from "../status/status.ts";
import type { Tx } from "../store/transaction.ts";
import { amend, saveMembers, settingsOf } from "./records.ts";
import type { MemberRow, RolloutRow } from "./tables.ts";

/** What a member had when it was admitted. */
export interface Earlier {
  /** What it would go back to. */
  readonly revision: number | null;
  /** In lockstep: the spec that leaves it just as it is, if the rollout never gets clearance. */
  readonly spec?: StoredSpec | undefined;
}

/** Lets members follow the rollout's targets, and records what each would go back to. Gives their ids. */
export async function admit(
  tx: Tx,
  stack: Stack,
  rollout: RolloutRow,
  members: readonly MemberRow[],
  {
    rolling = stack.spec.rollout,
    named,
  }: { rolling?: Rollout | undefined; named?: readonly string[] | undefined } = {},
): Promise<string[]> {
  if (!rolling) return [];
  const follows = follower(rolling.targets);
  const nodes = new Map(stack.nodes.map((node) => [node.id, node]));
  const admitted = { ...rolling.admitted };
  const recorded: MemberRow[] = [];
  for (const member of members) {
    const node = nodes.get(member.node_id);
    // It may have left since the members were chosen, or the plan may have taken the stack from it.
    if (!node || node.revoked || (node.released && !named?.includes(node.id)) || !runs(follows(node))) continue;
    const { status } = node;
    const good = lastGood(node, status);
    const revision = good ? await revisionFor(tx, stack, good) : null;
    if (revision) await loadRevisions(tx.db, stack, [revision]);
    const prior = revision ? revisionOf(stack, revision) : undefined;
    const earlier: Earlier = {
      revision,
      spec: rolling.strategy === "lockstep" ? untouched(node, status, prior) : undefined,
    };
    admitted[node.id] = revision;
    recorded.push({
      ...member,
      prior_sha: prior?.sha ?? null,
      prior_release_id: good?.release ?? null,
      earlier: JSON.stringify(earlier),
    });
  }

  const kind: ChangeKind = settingsOf(rollout).change ?? (rollout.sha ? "publish" : "refresh");
  await reconcile(
    tx,
    stack,
    { ...stack.spec, rollout: { ...rolling, admitted } },
    { kind, actor: rollout.actor, named },
  );
  const specs = new Map(stack.nodes.map(({ id, spec }) => [id, spec]));
  const given = recorded.map((member) => {
    const { sha = null, generation = null } = specs.get(member.node_id) ?? {};
    return { ...member, sha, generation };
  });
  await saveMembers(tx, rollout, given);
  await amend(tx, rollout, { generation: rollout.generation || stack.generation });
  return given.map(({ node_id }) => node_id);
}

/** The node forgets how its present spec went while it stages another, and must not carry that one out again. */
function untouched(
  { id, spec }: NodeState,
  status: StatusRecord | undefined,
  good: Revision | undefined,
): StoredSpec | undefined {
  const state = spec && attemptAt(spec, status)?.state;
  if (spec?.sha === null && state === "succeeded") return good ? undefined : { ...spec, terms: { volumes: "keep" } };
  if (!spec?.sha || state !== "failed") return spec;
  const { generation, release_id = null } = provenRelease(status) ?? {};
  if (!good || !generation) return undefined;
  const terms = {
    allow_rollback: spec.terms.allow_rollback,
    published: 0,
    retained: { release_id, with_secrets: true },
  };
  return { ...spec, revision: good.id, sha: good.sha, vars: varsFor(good, id), generation, terms };
}
