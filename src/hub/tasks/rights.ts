// Who may ask which node for what, beyond the role that each route names.
import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import type { NodeView } from "../../protocol/fleet.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { TASKS_FEATURE } from "../../protocol/spec.ts";
import type { Task } from "../../protocol/tasks.ts";
import { authorise, nodeFilter, type OperatorCaller, requireReach, whoIs } from "../auth/caller.ts";
import { findBundle } from "../bundles/bundles.ts";
import { nodeViews } from "../fleet/views.ts";
import type { Hub } from "../hub.ts";
import { requireVersion } from "../reconcile/version.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { requireNode } from "../store/lookup.ts";
import type { Tx } from "../store/transaction.ts";

const KEYS_KEPT_MS = 86_400_000;

/** The node, if the caller may see it and it can take a task now. */
export async function reachableNode(hub: Hub, caller: OperatorCaller, envId: string, nodeId: string): Promise<NodeRow> {
  if (!(await nodeFilter(hub.db, caller))(nodeId)) requireReach(caller, "env");
  const node = await requireNode(hub.db, nodeId, envId);
  const [view] = await nodeViews(hub, { node_id: nodeId });
  const failure = view && whyUnreachable(view);
  if (failure) throw failure;
  return node;
}

export function whyUnreachable({ node_id: nodeId, state, host, agent_version }: NodeView): Failure | undefined {
  if (state !== "online") {
    const why = { new: "has never checked in", offline: "is offline", revoked: "is revoked" }[state];
    return new Failure("NODE_UNAVAILABLE", `${nodeId} ${why}.`, {
      remedy: `\`tugd node show ${nodeId}\` has what it last told.`,
    });
  }
  if (host.supports?.includes(TASKS_FEATURE)) return undefined;
  return new Failure("AGENT_TOO_OLD", `The agent on ${nodeId} (version ${agent_version}) takes no tasks.`, {
    remedy: "Upgrade tugd there, or run the command on that host without --env.",
  });
}

/** Stopping takes the stack down, as `down` does. */
export function requireMayStop(caller: OperatorCaller): void {
  authorise(caller, stackApi.down.access, {});
}

export async function requireRights(hub: Hub, caller: OperatorCaller, node: NodeRow, task: Task): Promise<void> {
  if (!("stack" in task)) return;
  const { node_id, env_id } = node;
  const { stack } = task;
  if (task.kind === "pause" && task.stop) requireMayStop(caller);
  const wanted = hub.db
    .selectFrom("node_specs")
    .select("sha")
    .where((eb) => eb.and({ node_id, stack }));
  const running = hub.db
    .selectFrom("node_stacks")
    .select("running_sha as sha")
    .where((eb) => eb.and({ node_id, stack }));
  const rows = await wanted.union(running).execute();
  if (rows.length === 0) {
    throw new Failure("STACK_UNKNOWN", `${node_id} has no stack ${stack}.`, {
      remedy: `\`tugd fleet --env ${env_id}\` shows what runs where.`,
    });
  }
  const shas = rows.flatMap((row) => row.sha ?? []);
  if (task.kind === "exec" || task.kind === "run") await requireMayEnter(hub, caller, { env_id, stack }, shas);
}

/** Refuses a command in any of these bundles that may be privileged, to a token that is not. */
export async function requireMayEnter(
  hub: Hub,
  caller: OperatorCaller,
  { env_id, stack }: { env_id: string; stack: string },
  shas: readonly string[],
): Promise<void> {
  if (caller.privileged) return;
  for (const sha of shas) {
    const bundle = await findBundle(hub.db, env_id, sha);
    if (bundle && !(JSON.parse(bundle.manifest) as Manifest).allow_privileged) continue;
    const why = bundle ? "has `allow_privileged`" : "is known only to its node and may be privileged";
    throw new Failure("FORBIDDEN", `${stack} ${why}, so ${whoIs(caller)} may run no command in it.`, {
      remedy: "Use a token that was made with `tugd token create --privileged`.",
    });
  }
}

/** A task changes no spec, so the stack's version alone would let the same one run twice. */
export async function requireFresh(
  tx: Tx,
  { env_id, node_id }: NodeRow,
  stack: string | undefined,
  { if_version, once }: { if_version?: string | undefined; once?: string | undefined },
): Promise<void> {
  if (stack !== undefined) await requireVersion(tx, env_id, stack, if_version);
  if (once === undefined) return;
  await tx.db
    .deleteFrom("task_keys")
    .where("at", "<", tx.now - KEYS_KEPT_MS)
    .execute();
  const first = await tx.db
    .insertInto("task_keys")
    .values({ key: once, node_id, at: tx.now })
    .onConflict((conflict) => conflict.doNothing())
    .returning("key")
    .executeTakeFirst();
  if (first) return;
  throw new Failure("STALE", `${node_id} has been asked for this very task already, so it is not run again.`, {
    remedy: "Look at the stack, and ask anew if it is still needed.",
  });
}
