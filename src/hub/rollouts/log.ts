import { backoffMs } from "../../core/duration.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import type { Anchor, Append, Entry } from "../../protocol/rollouts/log.ts";
import type { Stage } from "../../protocol/rollouts/member.ts";
import {
  absorb,
  anchorOf,
  type Operation,
  phaseOf,
  type Round,
  seal,
  uncertified,
} from "../../protocol/rollouts/operation.ts";
import type { Hub } from "../hub.ts";
import { isDatabaseAway } from "../store/failures.ts";
import { envLock } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { amend, amendMember, ROLLOUTS_TOPIC, requireRollout, wakeNodes } from "./records.ts";
import { type Replay, replay } from "./rules/audit.ts";
import type { RolloutRow } from "./tables.ts";

const ATTEMPTS = 16;
const DEADLINE_MS = 15_000;
const RETRY = { firstMs: 10, capMs: 1000 };

function headOf(rollout: RolloutRow): Anchor {
  return { sequence: rollout.head_sequence, digest: rollout.head_digest };
}

/** The head and the appends come from one statement, so that a reader with no lock sees them agree. */
export async function readLog(db: Db, id: string): Promise<Replay & { appends: Append[] }> {
  const rows = await db
    .selectFrom("rollouts")
    .leftJoin("rollout_appends", "rollout_id", "id")
    .select(["head_sequence", "head_digest", "sequence", "entry", "digest"])
    .where("id", "=", id)
    .orderBy("sequence")
    .execute();
  const appends = rows.flatMap(({ sequence, entry, digest }) =>
    sequence === null ? [] : [{ sequence, entry: entry ?? "", digest: digest ?? "" }],
  );
  const head = { sequence: rows[0]?.head_sequence ?? 0, digest: rows[0]?.head_digest ?? "" };
  return { ...replay(id, appends, head), appends };
}

export async function requireOperation(db: Db, rollout: RolloutRow): Promise<Operation> {
  const log = await readLog(db, rollout.id);
  if (log.ok) return log.operation;
  throw new Failure("AUTHORITY_DAMAGED", `The record of rollout ${rollout.id} is damaged: ${log.problem}.`, {
    remedy: `No node will switch under it. Check the database, then run \`tugd rollout abort ${rollout.id}\`.`,
  });
}

/** Moves the log's head on by one entry, if it still is where `rollout` saw it. */
export async function compareAndAppend(tx: Tx, rollout: RolloutRow, entry: Entry): Promise<Anchor> {
  const sealed = seal(headOf(rollout), entry);
  const head = { head_sequence: sealed.sequence, head_digest: sealed.digest };
  const { numUpdatedRows } = await tx.db
    .updateTable("rollouts")
    .set(head)
    .where("id", "=", rollout.id)
    .where("head_digest", "=", rollout.head_digest)
    .executeTakeFirst();
  if (numUpdatedRows === 0n) throw uncertain(rollout);
  await tx.db
    .insertInto("rollout_appends")
    .values({ rollout_id: rollout.id, ...sealed })
    .execute();
  Object.assign(rollout, head);
  tx.wake(ROLLOUTS_TOPIC);
  return anchorOf(sealed);
}

/** Appends, and mirrors the result in the rows from which check-ins are answered. */
export async function append(tx: Tx, rollout: RolloutRow, operation: Operation, entry: Entry): Promise<Anchor> {
  const anchor = await compareAndAppend(tx, rollout, entry);
  absorb(operation, entry, anchor);
  if (entry.kind === "receipt") {
    await amendMember(tx, rollout, entry.receipt.node, { runtime_id: entry.receipt.runtime_id });
  } else if (entry.kind === "round") {
    for (const { node, boot_id } of entry.roster) {
      await amendMember(tx, rollout, node, { boot_id, runtime_id: null, heard_sequence: 0 });
    }
  }
  const round = operation.rounds.at(-1);
  if (round && (round.number !== rollout.step || stageOf(round) !== rollout.stage)) {
    await amend(tx, rollout, { step: round.number, stage: stageOf(round) });
    wakeNodes(
      tx,
      round.roster.map(({ node }) => node),
    );
  }
  await amend(tx, rollout, { phase: phaseOf(operation) });
  return anchor;
}

function stageOf(round: Round): Stage {
  if (round.faults.size > 0 || uncertified(round).length > 0) return "install";
  return round.clearance ? "switch" : "attest";
}

/**
 * One write to a rollout, within a bound. After a lost race or an uncertain commit, `work` runs again on a fresh
 * reading of the same rollout, where it finds whatever was appended after all.
 */
export async function transact<T>(
  hub: Hub,
  { id, env_id }: RolloutRow,
  work: (tx: Tx, rollout: RolloutRow) => Promise<T>,
): Promise<T> {
  const over = new AbortController();
  const attempts = async (): Promise<T> => {
    for (let attempt = 1; ; attempt++) {
      try {
        return await hub.write(envLock(env_id), async (tx) => work(tx, await requireRollout(tx.db, id)));
      } catch (error) {
        if (isFailure(error) ? error.code !== "HUB_UNAVAILABLE" : !isDatabaseAway(error)) throw error;
        if (attempt === ATTEMPTS) throw uncertain({ id }, error);
        await hub.clock.sleep(
          backoffMs(attempt, RETRY, () => 1),
          over.signal,
        );
      }
    }
  };
  const deadline = hub.clock.sleep(DEADLINE_MS, over.signal).then(() => Promise.reject(uncertain({ id })));
  return Promise.race([attempts(), deadline]).finally(() => over.abort());
}

function uncertain({ id }: Pick<RolloutRow, "id">, cause?: unknown): Failure {
  return new Failure("HUB_UNAVAILABLE", `The hub could not be sure of its write to rollout ${id}.`, {
    remedy: "It is safe to ask again.",
    cause,
  });
}
