// Nodes that go back to a revision get its vars. The stored values follow, so that `var list` tells what runs and the
// next publish does not bring back what was undone.
import { someOf } from "../../core/text.ts";
import { isLimited } from "../auth/caller.ts";
import { batches } from "../store/batches.ts";
import type { Tx } from "../store/transaction.ts";
import { type Cause, reconcile } from "./reconcile.ts";
import { resolver, type VarValue, varsFor } from "./revision.ts";
import { follower, pin, revisionsIn, runs } from "./spec.ts";
import { openStacks, type Stack } from "./stack.ts";
import { revisionOf } from "./stored-revisions.ts";
import { readVars, withVarsNow } from "./vars.ts";

/** A node that runs a bundle which lists the var, and the value that its spec has. */
interface Holder {
  readonly id: string;
  readonly value: string | undefined;
  readonly wentBack: boolean;
  readonly earlier: readonly VarValue[];
}

/** Brings the stored values in line with the specs of `nodeIds`, and gives the names of those that it changed. */
export async function undoVars(tx: Tx, stack: Stack, nodeIds: ReadonlySet<string>, cause: Cause): Promise<string[]> {
  const { actor, caller } = cause;
  // The node to which the stack is being moved runs nothing yet, and gets the values that are stored when the move ends.
  const running = stack.nodes.flatMap(({ id, spec }) =>
    spec?.revision && spec.hold !== "placement"
      ? { id, revision: revisionOf(stack, spec.revision), vars: new Map(Object.entries<string>(JSON.parse(spec.vars))) }
      : [],
  );
  const names = new Set(
    [...new Set(running.filter(({ id }) => nodeIds.has(id)).map(({ revision }) => revision))].flatMap(
      (one) => one.names,
    ),
  );
  const undone: string[] = [];
  let stacks: Stack[] | undefined;
  for (const name of names) {
    const holders = running
      .filter(({ revision }) => revision.names.includes(name))
      .map(({ id, vars, revision }) => ({
        id,
        value: vars.get(name),
        wentBack: nodeIds.has(id),
        earlier: revision.values,
      }));
    const stored = await readVars(tx.db, stack.envId, [name]);
    if (!disagreeing(stored, stack.name, name, holders).some(({ wentBack }) => wentBack)) continue;
    stacks ??= await openStacks(tx, stack.envId, []);
    const users = stacks.filter(
      (other) => other.name !== stack.name && [...other.revisions.values()].some((one) => one.names.includes(name)),
    );
    const mayWiden = !caller || !isLimited(caller);
    await replace(
      tx,
      stack.envId,
      name,
      restored(stored, { stack: stack.name, name, holders, others: users.map((one) => one.name), mayWiden }),
    );
    undone.push(name);
  }
  if (undone.length > 0)
    tx.event({
      actor,
      envId: stack.envId,
      stack: stack.name,
      kind: "vars.changed",
      detail: `Set back ${someOf(undone)}.`,
    });
  await renewForLaterNodes(tx, stack, cause);
  return undone;
}

/** A revision to which nodes went back lacks what has been set for other nodes since, and others have what was undone. */
async function renewForLaterNodes(tx: Tx, stack: Stack, cause: Cause): Promise<void> {
  const { targets } = stack.spec;
  const renewed = new Map<unknown, number>();
  for (const id of revisionsIn(stack.spec)) renewed.set(id, await withVarsNow(tx, stack, id));
  if ([...renewed].every(([old, id]) => old === id)) return;
  const next = targets.map((target) => ({ ...target, revision: renewed.get(target.revision) ?? target.revision }));
  const follows = follower(next);
  const differing = stack.nodes.filter((node) => {
    const target = follows(node);
    return node.spec?.sha && runs(target) && varsFor(revisionOf(stack, target.revision), node.id) !== node.spec.vars;
  });
  await reconcile(tx, stack, { ...stack.spec, targets: pin(next, differing, follower(targets)) }, cause);
}

function valuesIn(values: readonly VarValue[], stack: string): ReturnType<typeof resolver> {
  return resolver(values.filter((row) => row.stack === "" || row.stack === stack));
}

function disagreeing(values: readonly VarValue[], stack: string, name: string, holders: readonly Holder[]): Holder[] {
  const resolve = valuesIn(values, stack);
  return holders.filter(({ id, value }) => resolve(id, name) !== value);
}

interface Undoing {
  readonly stack: string;
  readonly name: string;
  readonly holders: readonly Holder[];
  /** The other stacks that list the var. */
  readonly others: readonly string[];
  /** Whether values for all stacks may change. */
  readonly mayWiden: boolean;
}

/** Puts back as many of the earlier values as concern nobody else, and covers the rest with narrower ones. */
function restored(stored: readonly VarValue[], { stack, name, holders, others, mayWiden }: Undoing): VarValue[] {
  const back = new Set(holders.filter(({ wentBack }) => wentBack).map(({ id }) => id));
  const wrong = disagreeing(stored, stack, name, holders);
  const earlier = wrong.find(({ wentBack }) => wentBack)?.earlier.filter((row) => row.name === name) ?? [];
  const wereWrong = new Set(wrong);
  const disturbs = (values: readonly VarValue[]): boolean =>
    disagreeing(values, stack, name, holders).some((holder) => !wereWrong.has(holder)) ||
    others.some((other) => {
      const [before, after] = [valuesIn(stored, other), valuesIn(values, other)];
      return ["", ...back].some((id) => before(id, name) !== after(id, name));
    });
  const isForThem = ({ node_id }: VarValue): boolean => node_id === "" || back.has(node_id);
  const reaches: ((row: VarValue) => boolean)[] = [
    (row) => mayWiden && ["", stack].includes(row.stack) && isForThem(row),
    (row) => row.stack === stack && isForThem(row),
    (row) => row.stack === stack && back.has(row.node_id),
  ];
  const values =
    reaches
      .slice(mayWiden ? 0 : 1)
      .map((isPutBack) => [...stored.filter((row) => !isPutBack(row)), ...earlier.filter(isPutBack)])
      .find((candidate) => !disturbs(candidate)) ?? stored;

  const left = disagreeing(values, stack, name, holders).filter(({ wentBack }) => wentBack);
  const limited = earlier.some((row) => row.limited);
  const covered = (places: readonly Pick<Holder, "id" | "value">[]): VarValue[] => {
    const ids = new Set(places.map(({ id }) => id));
    const covers = places.map(({ id, value = null }) => ({ stack, node_id: id, name, value, kept: true, limited }));
    return [...values.filter((row) => row.stack !== stack || !ids.has(row.node_id)), ...covers];
  };
  const forStack = covered(left.slice(0, 1).map(({ value }) => ({ id: "", value })));
  return disagreeing(forStack, stack, name, holders).length === 0 ? forStack : covered(left);
}

async function replace(tx: Tx, env_id: string, name: string, values: readonly VarValue[]): Promise<void> {
  await tx.db
    .deleteFrom("vars")
    .where((eb) => eb.and({ env_id, name }))
    .execute();
  await tx.db
    .deleteFrom("limited_values")
    .where((eb) => eb.and({ env_id, name, kind: "var" }))
    .execute();
  for (const batch of batches(values)) {
    const rows = batch.map(({ stack, node_id, value, kept }) => ({
      ...{ env_id, stack, node_id, name },
      ...{ value: value ?? "", kept: Number(kept ?? false), unset: Number(value === null) },
    }));
    await tx.db.insertInto("vars").values(rows).execute();
    const marks = batch.flatMap(({ stack, node_id, limited }) =>
      limited ? { env_id, stack, place: node_id, kind: "var" as const, name } : [],
    );
    if (marks.length > 0) await tx.db.insertInto("limited_values").values(marks).execute();
  }
}
