// The one writer of a status record. Events and a change's outcomes follow from how the record differs from the last.

import { type Insertable, sql } from "kysely";
import { Failure } from "../../core/failure.ts";
import { SHA } from "../../core/names.ts";
import { shortSha, someOf } from "../../core/text.ts";
import type { EventKind } from "../../protocol/events.ts";
import { runEvents } from "../../protocol/runs.ts";
import type { Attempt } from "../../protocol/status.ts";
import type { Hub } from "../hub.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { topics } from "../store/bus.ts";
import { writeGrouped } from "../store/group-commit.ts";
import { statement } from "../store/prepared.ts";
import type { Tables } from "../store/schema.ts";
import type { NewEvent, Tx } from "../store/transaction.ts";
import type { Basis } from "./next-status.ts";
import { recordFailure, recordOutcome } from "./outcomes.ts";
import { runColumns } from "./runs.ts";
import {
  attemptAt,
  CRASH_LOOP,
  hasEnded,
  isAbout,
  provenRelease,
  readStatus,
  runsSpec,
  type StatusRecord,
} from "./status.ts";

const SHAS_KEPT = 100;

/** One stack on one node, as it is stored. */
export interface Subject extends Basis {
  readonly node: Pick<NodeRow, "node_id" | "env_id">;
  readonly stack: string;
}

/** The key that writers of what a node has said hold. */
export function observationLock(nodeId: string): string {
  return `observed:${nodeId}`;
}

export function refuseTooManyStacks(hub: Hub, count: number): void {
  const limit = hub.settings.limits.stacks_per_node;
  if (count <= limit) return;
  throw new Failure("TOO_LARGE", `A node may have at most ${limit} stacks.`, {
    remedy: "Remove some, or raise `stacks_per_node` with `tugd hub serve --limit`.",
  });
}

export function eventBy(node: Subject["node"], kind: EventKind, detail: string, stack?: string): NewEvent {
  return { actor: `node:${node.node_id}`, envId: node.env_id, nodeId: node.node_id, stack, kind, detail };
}

/** Writes what a node has said, which includes that the stacks `downed` are down. */
export async function writeFor(
  hub: Hub,
  nodeId: string,
  downed: () => readonly string[],
  work: (tx: Tx) => Promise<void>,
): Promise<void> {
  const { room } = hub;
  // Also on a full disk, `tugd down` learns that it has worked. A node sends its earlier reports first.
  const awaited = room?.isFull() ? await awaitedDowns(hub, nodeId) : [];
  const cannotWait = awaited.some((stack) => room?.hasSpareReserve() || downed().includes(stack));
  await (cannotWait ? hub.write(observationLock(nodeId), work) : writeGrouped(hub, observationLock(nodeId), work));
}

async function awaitedDowns({ db }: Hub, nodeId: string): Promise<string[]> {
  const rows = await db
    .selectFrom("node_specs as a")
    .leftJoin("node_stacks as s", (on) => on.onRef("s.node_id", "=", "a.node_id").onRef("s.stack", "=", "a.stack"))
    .select(["a.stack", "a.sha", "a.generation", "s.status"])
    .where("a.node_id", "=", nodeId)
    .where("a.sha", "is", null)
    .execute();
  return rows.filter((row) => !hasEnded(attemptAt(row, readStatus(row.status)))).map(({ stack }) => stack);
}

const upsertStatus = statement((db, { node_id, stack, env_id, ...columns }: Insertable<Tables["node_stacks"]>) =>
  db
    .insertInto("node_stacks")
    .values({ node_id, stack, env_id, ...columns })
    .onConflict((conflict) => conflict.columns(["node_id", "stack"]).doUpdateSet(columns)),
);

export async function saveStatus(tx: Tx, subject: Subject, status: StatusRecord): Promise<void> {
  const { node, stack, before, spec } = subject;
  const { node_id, env_id } = node;
  const columns = {
    status: JSON.stringify(status),
    running_sha: status.running?.sha ?? null,
    ...runColumns(status),
    ...(spec && runsSpec(spec, status) && { proven_generation: spec.generation }),
    ...(status.containers !== undefined &&
      !(status.released && before.released) && {
        released_generation: status.released ? (spec?.generation ?? 0) : null,
      }),
  };
  await upsertStatus(tx, { node_id, stack, env_id, ...columns });

  const [ran, runs] = [provenRelease(before), provenRelease(status)];
  if (runs && SHA.test(runs.sha) && !(ran && isAbout(ran, runs) && ran.release_id === runs.release_id)) {
    const { sha, generation, release_id } = runs;
    await recordApplied(tx, {
      node_id,
      stack,
      env_id,
      sha,
      generation: Number.isSafeInteger(generation) ? generation : null,
      release_id,
    });
  }
  const { attempt, running } = status;
  const isNews =
    attempt && hasEnded(attempt) && !(isAbout(attempt, before.attempt) && before.attempt?.state === attempt.state);
  if (isNews && (await recordOutcome(tx, subject, attempt))) tx.event(endingEvent(subject, attempt));
  if (attempt?.state === "failed" && runs?.sha !== attempt.sha && (isNews || ran?.sha === attempt.sha))
    await forgetApplied(tx, subject, attempt);
  if (running?.code === CRASH_LOOP && !(before.running?.code === CRASH_LOOP && isAbout(running, before.running)))
    await recordFailure(tx, subject, running);
  for (const event of differences(before, status))
    tx.event({ ...eventBy(node, event.kind, event.detail, stack), ...event });
  if (JSON.stringify(runColumns(before)) !== JSON.stringify(runColumns(status))) tx.wake(topics.runs);
  if (JSON.stringify(status.move) !== JSON.stringify(before.move)) tx.wake(topics.moves);
  tx.wake(topics.stack(env_id, stack));
  tx.wake(topics.fleet);
}

/** For a host that was destroyed, and will never say so itself. What data it had stays known, for a move to name. */
export async function recordNothingRuns(tx: Tx, env_id: string, node_id: string): Promise<void> {
  const rows = await tx.db
    .selectFrom("node_stacks")
    .select(["stack", "status"])
    .where((eb) => eb.and({ env_id, node_id }))
    .execute();
  for (const { stack, status } of rows) {
    const before = readStatus(status);
    const subject = { node: { env_id, node_id }, stack, before, spec: undefined, now: tx.now };
    await saveStatus(tx, subject, {
      ...before,
      running: null,
      containers: before.containers === undefined ? undefined : [],
    });
  }
  await expectNews(tx, node_id);
}

/** A revoked node loses its spec, which is all that tells what it was given. */
export async function recordGiven(tx: Tx, node_id: string, stack: string, status: StatusRecord): Promise<void> {
  await tx.db
    .updateTable("node_stacks")
    .set({ status: JSON.stringify(status) })
    .where((eb) => eb.and({ node_id, stack }))
    .execute();
}

/** Has the node's next check-in read even if it is like its last, because the record no longer is. */
export async function expectNews({ db }: Tx, nodeId: string): Promise<void> {
  await db.updateTable("nodes").set({ checkin_hash: null }).where("node_id", "=", nodeId).execute();
}

type Applied = Omit<Tables["applied_releases"], "position">;

const upsertApplied = statement((db, applied: Applied) => {
  const { node_id, stack, sha, generation, release_id } = applied;
  const next = db
    .selectFrom("applied_releases")
    .select(sql<number>`${sql.ref("position")} + case when sha = ${sha} then 0 else 1 end`.as("next"))
    .where((eb) => eb.and({ node_id, stack }))
    .orderBy("position", "desc")
    .limit(1);
  return db
    .insertInto("applied_releases")
    .values({ ...applied, position: sql<number>`coalesce(${next}, 1)` })
    .onConflict((conflict) =>
      conflict
        .columns(["node_id", "stack", "sha"])
        .doUpdateSet((eb) => ({ generation, release_id, position: eb.ref("excluded.position") })),
    )
    .returning("position");
});

/** Makes a bundle the latest that was healthy on its node. */
async function recordApplied(tx: Tx, applied: Applied): Promise<void> {
  const { node_id, stack } = applied;
  const [{ position } = { position: 0 }] = await upsertApplied(tx, applied);
  if (position <= SHAS_KEPT) return;
  await tx.db
    .deleteFrom("applied_releases")
    .where((eb) => eb.and({ node_id, stack }))
    .where("position", "<=", position - SHAS_KEPT)
    .execute();
}

/** A release that came up and was then rolled back has failed like any other, so it may be published again. */
async function forgetApplied(
  tx: Tx,
  { node: { node_id }, stack }: Subject,
  { sha, generation }: Attempt,
): Promise<void> {
  if (sha === null || generation === null || !Number.isSafeInteger(generation)) return;
  await tx.db
    .deleteFrom("applied_releases")
    .where((eb) => eb.and({ node_id, stack, sha, generation }))
    .execute();
}

export function endingEvent({ node, stack }: Subject, { sha, generation, state, code, detail }: Attempt): NewEvent {
  const kind = state === "failed" ? "stack.failed" : sha === null ? "stack.down" : "stack.applied";
  const said = { "stack.failed": "", "stack.down": "Taken down.", "stack.applied": "was applied." }[kind];
  return { ...eventBy(node, kind, sentence({ sha, code, detail: detail || said }), stack), generation, code };
}

/** Begins with the sha and the code, unless the node's own words do. */
export function sentence({ sha, code, detail }: Pick<Attempt, "sha" | "code" | "detail">): string {
  const which = sha && !detail.startsWith(shortSha(sha)) ? `${shortSha(sha)} ` : "";
  return `${which}${code && !detail.startsWith(code) ? `${code}: ` : ""}${detail}`.trim();
}

type Difference = Pick<NewEvent, "kind" | "detail" | "generation" | "code">;

function* differences(before: StatusRecord, now: StatusRecord): Generator<Difference> {
  const runs = provenRelease(now);
  if (runs?.health === "unhealthy" && !before.ailing)
    yield { kind: "stack.unhealthy", detail: sentence(runs), generation: runs.generation, code: runs.code };
  if (runs?.health === "healthy" && before.ailing)
    yield { kind: "stack.healthy", detail: `${shortSha(runs.sha)} is healthy again.`, generation: runs.generation };
  if (now.containers === undefined) return;
  yield* runEvents(before.runs, now.runs);
  if (now.paused && !before.paused) yield { kind: "stack.paused", detail: "Paused on the node." };
  if (!now.paused && before.paused) yield { kind: "stack.resumed", detail: "Resumed on the node." };
  const stopped = now.stopped?.filter((name) => !before.stopped?.includes(name)) ?? [];
  if (stopped.length > 0) {
    const detail = `Someone stopped ${someOf(stopped)}, which has data and is left alone for an hour.`;
    yield { kind: "stack.stopped", detail };
  }
  const started = before.stopped?.filter(
    (name) =>
      !now.stopped?.includes(name) && now.containers?.some((one) => one.name === name && one.state === "running"),
  );
  if (started?.length) yield { kind: "stack.started", detail: `Running again: ${someOf(started)}.` };
  if (now.released && !before.released) yield { kind: "stack.released", detail: "Handed back on the node." };
  if (now.secrets_pending?.length && !before.secrets_pending?.length)
    yield { kind: "stack.secrets_pending", detail: `Waiting for \`tugd refresh\`: ${now.secrets_pending.join(", ")}.` };
}
