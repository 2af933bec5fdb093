import { Failure } from "../../core/failure.ts";
import { rolloutApi } from "../../protocol/routes/rollouts.ts";
import { type OperatorCaller, requireScope, rightsOf, seenRows } from "../auth/caller.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { openStack } from "../reconcile/stack.ts";
import { staleFailure } from "../reconcile/version.ts";
import { envLock, requireEnv } from "../store/lookup.ts";
import type { Tx } from "../store/transaction.ts";
import { unlessUndone } from "../store/undone.ts";
import { requireMayRollOut } from "./begin.ts";
import { readLog, transact } from "./log.ts";
import { AGENT, amend, announce, ROLLOUTS_TOPIC, requireRollout } from "./records.ts";
import { describeEntry } from "./rules/describe.ts";
import { statusOf, summaryOf } from "./status.ts";
import { subjectOf } from "./subject.ts";
import type { RolloutRow } from "./tables.ts";

async function visibleRollout(hub: Hub, caller: OperatorCaller, id: string): Promise<RolloutRow> {
  const rollout = await requireRollout(hub.db, id);
  requireScope(caller, rollout.env_id, rollout.stack);
  return rollout;
}

const list = route(rolloutApi.list, async ({ hub, caller, query: { env, stack, limit, offset } }) => {
  requireScope(caller, env, stack);
  if (env) await requireEnv(hub.db, env);
  const rows = await hub.db
    .selectFrom("rollouts")
    .selectAll()
    .where((eb) => eb.and({ env_id: env, stack }))
    .where(seenRows(rightsOf(caller)))
    .orderBy((eb) => eb("ended_at", "is not", null))
    .orderBy("created_at", "desc")
    .limit(limit)
    .offset(offset)
    .execute();
  return { rollouts: rows.map(summaryOf) };
});

const status = route(rolloutApi.status, ({ hub, caller, params, query, request }) => {
  const timeoutMs = Math.min(query.wait_s, hub.settings.limits.long_poll_s) * 1000;
  return hub.bus.poll(
    ROLLOUTS_TOPIC,
    { timeoutMs, signal: request.signal },
    async () => statusOf(hub, await visibleRollout(hub, caller, params.id)),
    ({ cursor }) => cursor !== query.after,
  );
});

const audit = route(rolloutApi.audit, async ({ hub, caller, params }) => {
  const { id, kind } = await visibleRollout(hub, caller, params.id);
  if (kind !== "lockstep") {
    throw new Failure("CONFLICT", `Rollout ${id} went in waves, so it has no receipts to audit.`, {
      remedy: `See \`tugd rollout status ${id}\` and \`tugd events\`.`,
    });
  }
  const log = await readLog(hub.db, id);
  const appends = log.entries.map((entry, at) => ({
    sequence: at + 1,
    digest: log.appends[at]?.digest ?? "",
    kind: entry.kind,
    detail: describeEntry(entry),
  }));
  return { id, ok: log.ok, problem: log.ok ? null : log.problem, appends };
});

type Control = (hub: Hub, tx: Tx, rollout: RolloutRow, caller: OperatorCaller) => Promise<void>;

function control(verb: "pause" | "resume" | "abort", act: Control): Route {
  return route(rolloutApi[verb], async ({ hub, caller, params, body }) => {
    const found = await visibleRollout(hub, caller, params.id);
    const work = async (tx: Tx, rollout: RolloutRow): Promise<RolloutRow> => {
      const { paused_at = body.if_paused_at } = summaryOf(rollout);
      if (body.if_paused_at !== undefined && body.if_paused_at !== paused_at)
        throw staleFailure(`Rollout ${rollout.id}`);
      if (!rollout.outcome) await act(hub, tx, rollout, caller);
      else if (verb !== "abort" || rollout.outcome === "completed") {
        throw new Failure("CONFLICT", `Rollout ${rollout.id} has already ${rollout.outcome}.`, {
          remedy:
            rollout.stack === AGENT
              ? "Run `tugd node upgrade` again to go on."
              : "Publish again to go on, or use `tugd rollback` to go back.",
        });
      }
      return rollout;
    };
    if (!body.dry_run) return statusOf(hub, await transact(hub, found, work));
    const rehearse = async (tx: Tx) => summaryOf(await work(tx, await requireRollout(tx.db, found.id)));
    const summary = await unlessUndone(hub, [envLock(found.env_id)], rehearse, () => true);
    return { ...(await statusOf(hub, found)), ...summary };
  });
}

const pause = control("pause", async (_, tx, rollout, { name: actor }) => {
  if (rollout.phase === "active") {
    throw new Failure("CONFLICT", `Rollout ${rollout.id} has its clearance, which cannot be withdrawn.`, {
      remedy: `\`tugd rollout abort ${rollout.id}\` takes every member back.`,
    });
  }
  if (rollout.paused_at !== null) return;
  await amend(tx, rollout, { paused_at: tx.now });
  announce(tx, rollout, { actor, kind: "rollout.paused", detail: "Paused." });
});

const resume = control("resume", async (_, tx, rollout, caller) => {
  const { paused_at, deadline_at } = rollout;
  if (paused_at === null) return;
  requireMayRollOut(await openStack(tx, rollout.env_id, rollout.stack), caller);
  await amend(tx, rollout, { paused_at: null, deadline_at: deadline_at && deadline_at + tx.now - paused_at });
  announce(tx, rollout, { actor: caller.name, kind: "rollout.resumed", detail: "Resumed." });
});

const abort = control("abort", (hub, tx, rollout, caller) =>
  subjectOf(rollout).stop(hub, tx, rollout, {
    outcome: "aborted",
    actor: caller.name,
    caller,
    reason: `${caller.name} aborted it.`,
  }),
);

export const operatorRoutes: readonly Route[] = [list, status, audit, pause, resume, abort];
