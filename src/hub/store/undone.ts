// A dry run is the command itself, with all its refusals, in a transaction that is rolled back.
import type { Store } from "./store.ts";
import type { Tx } from "./transaction.ts";

/** Thrown to carry the result out of a transaction, which that rolls back. */
class Rehearsed<T> {
  constructor(readonly result: T) {}
}

/** A transaction that gives its result also if it is rolled back because of that. */
export function unlessUndone<T>(
  store: Store,
  keys: readonly string[],
  work: (tx: Tx) => Promise<T>,
  isUndone: (result: T) => boolean | undefined,
): Promise<T> {
  const written = store.write(keys, async (tx) => {
    const result = await work(tx);
    if (isUndone(result)) throw new Rehearsed(result);
    return result;
  });
  return written.catch((thrown: unknown) =>
    thrown instanceof Rehearsed ? (thrown.result as T) : Promise.reject(thrown),
  );
}
