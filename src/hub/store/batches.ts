/** Few enough rows that one statement stays under either database's limit on parameters. */
const ROWS_PER_STATEMENT = 500;

export function* batches<T>(items: readonly T[], size: number = ROWS_PER_STATEMENT): Generator<T[]> {
  for (let at = 0; at < items.length; at += size) yield items.slice(at, at + size);
}
