/** Merges sources that are each in the order of `at`, holding one batch of each. */
export async function* mergeByTime<T extends { readonly at: string }>(
  sources: readonly AsyncIterable<readonly T[]>[],
): AsyncIterable<T[]> {
  const heads = sources.map((source) => ({ batches: source[Symbol.asyncIterator](), items: [] as readonly T[] }));
  const fill = async (head: (typeof heads)[number]): Promise<void> => {
    while (head.items.length === 0) {
      const { done, value } = await head.batches.next();
      if (done) return;
      head.items = value;
    }
  };
  for (let open = heads; ; ) {
    await Promise.all(open.map(fill));
    open = open.filter(({ items }) => items.length > 0);
    // Nothing that is yet to be read comes before the earliest of the batches' ends.
    const [safe] = open.map(({ items }) => items.at(-1)?.at ?? "").sort();
    if (safe === undefined) return;
    const ready = open.flatMap((head) => {
      const count = head.items.findLastIndex(({ at }) => at <= safe) + 1;
      const taken = head.items.slice(0, count);
      head.items = head.items.slice(count);
      return taken;
    });
    yield ready.sort(byTime);
  }
}

export function byTime(a: { readonly at: string }, b: { readonly at: string }): number {
  return a.at < b.at ? -1 : Number(a.at > b.at);
}
