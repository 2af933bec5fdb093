// How each change went on each node. A status holds only the latest attempt, and reports are trimmed; these rows are
// kept for as long as their change is.
import type { Attempt } from "../../protocol/status.ts";
import { statement } from "../store/prepared.ts";
import { storable } from "../store/storable.ts";
import type { Tx } from "../store/transaction.ts";
import type { Subject } from "./record-status.ts";
import type { StatusTables } from "./tables.ts";

type Outcome = StatusTables["outcomes"];
type Key = Pick<Outcome, "env_id" | "stack" | "generation" | "node_id">;
type Trouble = Pick<Attempt, "sha" | "generation" | "code" | "detail">;

const MAX_DETAIL_CHARS = 2000;
const KEY = ["env_id", "stack", "generation", "node_id"] as const;

const outcomeOf = statement((db, key: Key) =>
  db
    .selectFrom("outcomes")
    .selectAll()
    .where((eb) => eb.and(key)),
);

/** A new row has `first_sha` unless the columns give another. */
const upsertOutcome = statement((db, row: Key & Partial<Outcome> & { first_sha: string | null }) => {
  const { env_id, stack, generation, node_id, first_sha, ...columns } = row;
  return db
    .insertInto("outcomes")
    .values({ env_id, stack, generation, node_id, sha: first_sha, failed: 0, reported: 0, ...columns })
    .onConflict((conflict) => conflict.columns(KEY).doUpdateSet(columns));
});

export function failureColumns(
  { code, detail }: Pick<Trouble, "code" | "detail">,
  at: number,
): Pick<Outcome, "code" | "detail" | "failed_at"> {
  return {
    code: code ? storable(code, MAX_DETAIL_CHARS) : null,
    detail: storable(detail, MAX_DETAIL_CHARS),
    failed_at: at,
  };
}

/**
 * Tells whether it is news. A check-in and a report both tell of one ending, in either order, so the first report of
 * work is no news if a check-in came before it. A further one is further work. One that is `undone` leaves `failed` as it is.
 */
export async function recordOutcome(
  tx: Tx,
  subject: Subject,
  attempt: Attempt,
  { isWork = false, undone = false } = {},
): Promise<boolean> {
  const key = await keyOf(tx, subject, attempt);
  const [known] = await outcomeOf(tx, key);
  const failure = attempt.state === "failed" ? failureColumns(attempt, tx.now) : undefined;
  const sha = attempt.sha && storable(attempt.sha, MAX_DETAIL_CHARS);
  const differs =
    known?.failed !== Number(Boolean(failure)) ||
    known.sha !== sha ||
    (failure !== undefined && known.code !== failure.code);
  if (!differs && !isWork) return false;
  const state =
    undone && known
      ? { failed: known.failed }
      : { sha, failed: Number(Boolean(failure)), reported: Number(isWork), ...(differs && { ended_at: tx.now }) };
  await upsert(tx, key, { ...state, ...failure });
  return differs || known?.reported === 1;
}

/** The release came up, but has failed since. That stops a rollout, and leaves the deploy's own outcome as it is. */
export async function recordFailure(tx: Tx, subject: Subject, trouble: Trouble): Promise<void> {
  const key = await keyOf(tx, subject, trouble);
  if (key.generation > 0) await upsert(tx, key, failureColumns(trouble, tx.now), trouble.sha);
}

async function upsert(tx: Tx, key: Key, columns: Partial<Outcome>, sha: string | null = null): Promise<void> {
  await upsertOutcome(tx, { first_sha: sha && storable(sha, MAX_DETAIL_CHARS), ...key, ...columns });
}

/** A node can make generations up. All that the hub did not give out share one row. */
async function keyOf(tx: Tx, { node, stack, spec }: Subject, { sha, generation }: Trouble): Promise<Key> {
  const { env_id, node_id } = node;
  if (!generation || !Number.isSafeInteger(generation)) return { env_id, stack, node_id, generation: 0 };
  const change = () =>
    tx.db
      .selectFrom("changes")
      .select("generation")
      .where((eb) => eb.and({ env_id, stack, generation }))
      .executeTakeFirst();
  const isKnown = generation === spec?.generation ? sha === spec.sha : await change();
  return { env_id, stack, node_id, generation: isKnown ? generation : 0 };
}
