// A publish must not take nodes back by accident, as a CI job that runs late would. A newer commit never does.
import { Failure } from "../../core/failure.ts";
import { shortSha, someOf } from "../../core/text.ts";
import { ADOPTED_SUFFIX } from "../../protocol/checkin.ts";
import { compareCommits, type TracedCommit } from "../../protocol/commit.ts";
import { commitLine, shortCommit } from "../../protocol/commit-text.ts";
import type { NodeState } from "../reconcile/desired.ts";
import { follower } from "../reconcile/spec.ts";
import type { Stack } from "../reconcile/stack.ts";
import { revisionOf } from "../reconcile/stored-revisions.ts";
import type { Db } from "../store/transaction.ts";
import { idsOf } from "./change.ts";

const REMEDY = "To go back to it, publish with --allow-rollback, or use `tugd rollback`.";

export interface Arrival {
  /** The new revision. */
  readonly id: number;
  readonly sha: string;
  readonly commit: TracedCommit | undefined;
  /** It is to count as newer than a revision whose commit does not tell. */
  readonly isLatest?: boolean | undefined;
}

/** Refuses it, or tells whether it is newer than what some of the nodes have, which may then go back to its bundle. */
export async function judgeRollback(
  db: Db,
  stack: Stack,
  reached: ReadonlySet<string>,
  arrival: Arrival,
): Promise<boolean> {
  const { sha, commit } = arrival;
  const nodes = stack.nodes.filter(({ id }) => reached.has(id));
  const commitOn = ({ spec }: NodeState): TracedCommit | undefined => {
    // A node that is down has the commit that it had before.
    const id = spec?.revision ?? spec?.past.at(-1)?.[0];
    return id ? stack.revisions.get(id)?.commit : undefined;
  };
  const orderOn = (node: NodeState): ReturnType<typeof compareCommits> => {
    const had = commitOn(node);
    const order = commit && had ? compareCommits(commit, had) : "unknown";
    return order !== "older" && arrival.isLatest ? "newer" : order;
  };

  const ahead = nodes.filter((node) => node.spec?.sha !== sha && orderOn(node) === "older");
  const later = ahead[0] && commitOn(ahead[0]);
  if (commit && later) {
    const fact = `The commit ${shortCommit(commit)} is older than what ${stack.name} has on ${someOf(idsOf(ahead))}`;
    throw new Failure("ROLLBACK_REFUSED", `${fact}: ${commitLine(later)}.`, { remedy: REMEDY });
  }

  // A job that is run again must not undo the rollback of what it published.
  const follows = follower(stack.spec.targets);
  const wentBack = (node: NodeState): boolean => follows(node).back !== undefined;
  const isRepeat = !arrival.isLatest && nodes.some(wentBack) && (await wasPublished(db, stack, arrival));
  const behind = new Set(nodes.filter((node) => orderOn(node) === "newer" && !(isRepeat && wentBack(node))));
  await refuseSuperseded(
    db,
    stack,
    nodes.filter((node) => !behind.has(node)),
    sha,
  );
  return behind.size > 0;
}

async function wasPublished(db: Db, { envId, name }: Stack, { id, sha, commit }: Arrival): Promise<boolean> {
  const rows = await db
    .selectFrom("revisions")
    .select("body")
    .where((eb) => eb.and({ env_id: envId, stack: name, sha }))
    .where("id", "!=", id)
    .execute();
  return rows.some(({ body }) => JSON.parse(body).commit?.id === commit?.id);
}

/** The node's own rule, applied to what it has reported, so that the operator hears of it at once. */
async function refuseSuperseded(db: Db, stack: Stack, reached: readonly NodeState[], sha: string): Promise<void> {
  const superseded = await db
    .selectFrom("applied_releases as old")
    .innerJoin("applied_releases as later", (join) =>
      join
        .onRef("later.node_id", "=", "old.node_id")
        .onRef("later.stack", "=", "old.stack")
        .onRef("later.position", ">", "old.position"),
    )
    .select(["old.node_id", "later.release_id"])
    .distinct()
    .where((eb) => eb.and({ "old.env_id": stack.envId, "old.stack": stack.name, "old.sha": sha }))
    .execute();
  const passed = new Set(superseded.flatMap((row) => (row.release_id?.endsWith(ADOPTED_SUFFIX) ? [] : row.node_id)));
  const nodes = reached.filter(({ id, runningSha }) => passed.has(id) && runningSha !== sha);
  if (nodes.length === 0) return;
  throw new Failure(
    "ROLLBACK_REFUSED",
    `${shortSha(sha)} ran on ${someOf(idsOf(nodes))} before, and another bundle came after it.`,
    { remedy: REMEDY },
  );
}

/** An older commit that brings the bundle which the stack has must not make the stack look older. */
export function commitToKeep(stack: Stack, sha: string, commit: TracedCommit): TracedCommit {
  const had = stack.nodes.flatMap(({ spec }) => (spec?.sha === sha && spec.revision ? spec.revision : []));
  const commits = [...new Set(had)].flatMap((id) => revisionOf(stack, id).commit ?? []);
  return commits.find((other) => compareCommits(commit, other) === "older") ?? commit;
}
