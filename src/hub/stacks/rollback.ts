import { Failure } from "../../core/failure.ts";
import { SHA } from "../../core/names.ts";
import { shortSha, someOf } from "../../core/text.ts";
import type { ChangeResult, RollbackRequest } from "../../protocol/operator.ts";
import { provenRelease, statusesOf } from "../checkin/status.ts";
import { assign, type NodeOrder, setTarget } from "../reconcile/assign.ts";
import { targetsWithin } from "../reconcile/targets.ts";
import { type Applied, markWithdrawn, NEVER_APPLIED } from "./applied-releases.ts";
import {
  conclude,
  type Running,
  reachedBy,
  requirePrivilege,
  type StackCall,
  selectRunning,
  shapeChange,
  wishOf,
} from "./change.ts";
import { stepsToEarlierImages } from "./earlier-images.ts";
import { requireManifest } from "./lookup.ts";
import { RETAINED, type TenancyTables } from "./tables.ts";

interface Step {
  readonly from: Running;
  readonly sha: string;
  readonly releaseId: string | null;
}

export async function rollback(call: StackCall, request: RollbackRequest): Promise<ChangeResult> {
  const { hub, tx } = call;
  const { running, warnings } = await selectRunning(call, request);
  const to = request.to === undefined ? undefined : await publishedSha(call, request.to);
  const aimed = to || request.nodes.length > 0 ? running : await onLatestBundle(call, running);
  const change = await shapeChange(
    hub,
    tx,
    wishOf(
      call,
      "rollback",
      aimed.map((row) => row.node_id),
    ),
  );
  const reached = reachedBy(change, aimed);
  const toImages = await stepsToEarlierImages(call, to || change.overruled ? [] : reached);
  // Where that publish moved no tag, going back by a whole bundle would undo more than it did.
  const undone = new Set(toImages.map((step) => step.sha));
  const others = reached.filter((row) => !undone.has(row.sha));
  const toBundles = stepsBack(others, await appliedByNode(call), to);
  const served = new Set(toBundles.map((step) => step.from));
  const steps = [
    ...toImages,
    ...toBundles,
    ...(await stepsToOwnPast(
      call,
      others.filter((row) => !served.has(row)),
    )),
  ];

  const moving = new Set(steps.map((step) => step.from));
  const stuck = reached.filter((row) => !moving.has(row)).map((row) => row.node_id);
  if (stuck.length > 0) {
    const fact = `The hub knows no earlier healthy release of ${call.stack} on ${someOf(stuck)}.`;
    const remedy = "Name one from `tugd history` with --to, or take the stack down.";
    if (steps.length === 0 && !change.overruled) throw new Failure("CONFLICT", fact, { remedy });
    warnings.push(change.overruled ? fact : `${fact} ${remedy}`);
  }
  if (change.overruled)
    warnings.push(`Aborted rollout ${change.overruled}; the nodes that it reached go back, or down.`);
  const orders = steps.map(
    ({ from, sha, releaseId }): NodeOrder => ({
      nodeId: from.node_id,
      action: "apply",
      sha,
      allowRollback: true,
      retained: "kept",
      releaseId,
    }),
  );
  const generation = await assign(tx, change, orders);
  await markWithdrawn(
    tx,
    call,
    steps.filter((step) => step.sha !== step.from.sha).map((step) => step.from),
  );
  await retarget(call, request, toBundles, generation);
  const shas = [...new Set(steps.map((step) => shortSha(step.sha)))];
  return conclude(call, "stack.rolled_back", `Rolled back${shas.length > 0 ? ` to ${someOf(shas)}` : ""}`, {
    orders,
    generation,
    warnings,
  });
}

/** Where each node goes. One with no past of its own goes with the others, if they all go the same way. */
function stepsBack(
  nodes: readonly Running[],
  applied: ReadonlyMap<string, readonly Applied[]>,
  to: string | undefined,
): Step[] {
  const earlier = nodes.map((from) => {
    const past = applied.get(from.node_id) ?? [];
    // A rollback that the node has not carried out yet is repeated, not taken a step further.
    const wanted = to ?? (from.retained !== RETAINED.no && past[0]?.sha !== from.sha ? from.sha : undefined);
    const release = past.find(({ sha, withdrawn }) => (wanted ? sha === wanted : sha !== from.sha && withdrawn === 0));
    return { from, sha: wanted ?? release?.sha, releaseId: release?.release_id ?? null };
  });
  const known = [...new Set(earlier.flatMap((step) => step.sha ?? []))];
  const common = known.length === 1 ? known[0] : undefined;
  return earlier.flatMap(({ sha = common, ...step }) => (sha ? [{ ...step, sha }] : []));
}

/** Before its first publish a node may have run an adopted project, or a folder applied by hand. Only it has that. */
async function stepsToOwnPast({ tx, envId, stack }: StackCall, nodes: readonly Running[]): Promise<Step[]> {
  if (nodes.length === 0) return [];
  const ofStack = { env_id: envId, stack };
  const bundles = await tx.db
    .selectFrom("bundles")
    .select("sha")
    .where((eb) => eb.and(ofStack))
    .execute();
  const statuses = await statusesOf(tx.db, envId, stack);
  const isOwn = (sha: string): boolean => SHA.test(sha) && !bundles.some((bundle) => bundle.sha === sha);
  return nodes.flatMap((from) => {
    const status = statuses.get(from.node_id);
    const sha = [provenRelease(status)?.sha, status?.previous_sha].find((known) => known && known !== from.sha);
    return sha && isOwn(sha) ? [{ from, sha, releaseId: null }] : [];
  });
}

/** Each node's healthy bundles that the hub still holds, the latest first. */
async function appliedByNode({ tx, envId, stack }: StackCall): Promise<Map<string, Applied[]>> {
  const rows = await tx.db
    .selectFrom("applied_releases")
    .selectAll()
    .where((eb) => eb.and({ env_id: envId, stack }))
    .where(
      "sha",
      "in",
      tx.db
        .selectFrom("bundles")
        .select("sha")
        .where((eb) => eb.and({ env_id: envId, stack })),
    )
    .where("position", ">", NEVER_APPLIED)
    .orderBy("position", "desc")
    .execute();
  const byNode = new Map<string, Applied[]>();
  for (const row of rows) byNode.set(row.node_id, [...(byNode.get(row.node_id) ?? []), row]);
  return byNode;
}

/** After a publish to some nodes only, a plain rollback undoes that publish and leaves the others alone. */
async function onLatestBundle(call: StackCall, running: readonly Running[]): Promise<readonly Running[]> {
  const assigned = new Set(running.map((row) => row.sha));
  const changes = await historyOf(call);
  const latest = changes.find(
    ({ kind, sha }) => sha && assigned.has(sha) && ["publish", "rollout", "rollback"].includes(kind),
  );
  return latest ? running.filter((row) => row.sha === latest.sha) : running;
}

function historyOf({ tx, envId, stack }: StackCall): Promise<Pick<TenancyTables["changes"], "kind" | "sha">[]> {
  return tx.db
    .selectFrom("changes")
    .select(["kind", "sha"])
    .where((eb) => eb.and({ env_id: envId, stack }))
    .orderBy("generation", "desc")
    .execute();
}

/** Only what was published before: a rollback passes a freeze, so it must not bring in anything new. */
async function publishedSha(call: StackCall, prefix: string): Promise<string> {
  const { tx, envId, stack } = call;
  const [sha, another] = new Set(
    (await historyOf(call)).flatMap((change) => (change.sha?.startsWith(prefix) ? [change.sha] : [])),
  );
  const remedy = `\`tugd history ${stack} --env ${envId}\` lists the shas.`;
  if (!sha) throw new Failure("NOT_FOUND", `No bundle ${prefix} of ${stack} was published to ${envId}.`, { remedy });
  if (another) throw new Failure("CONFLICT", `More than one sha starts with ${prefix}.`, { remedy });
  requirePrivilege(call.caller, await requireManifest(tx.db, envId, sha));
  return sha;
}

/** Nodes that join later must not get the bundle that was just rolled back. */
async function retarget(
  { tx, envId, stack }: StackCall,
  request: RollbackRequest,
  steps: readonly Step[],
  generation: number,
): Promise<void> {
  const within = await targetsWithin(tx.db, envId, stack, request);
  for (const { labels, sha: from } of within) {
    const sha = steps.find((step) => request.to !== undefined || step.from.sha === from)?.sha;
    if (sha)
      await tx.db
        .updateTable("targets")
        .set({ sha, allow_rollback: 1 })
        .where((eb) => eb.and({ env_id: envId, stack, labels }))
        .execute();
  }
  const [first] = steps;
  if (first && within.length === 0 && request.nodes.length === 0 && Object.keys(request.labels).length > 0) {
    const wider = await targetsWithin(tx.db, envId, stack, { nodes: [], labels: {} });
    if (wider.some((target) => target.sha === first.from.sha)) {
      await setTarget(tx, { envId, stack, labels: request.labels, sha: first.sha, generation, allowRollback: true });
    }
  }
}
