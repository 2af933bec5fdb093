/** Like `Promise.all`, but nothing is still at work when it fails, and the failure is the first in the list. */
export async function together<const T extends readonly unknown[]>(
  work: T,
): Promise<{ [K in keyof T]: Awaited<T[K]> }> {
  for (const result of await Promise.allSettled(work)) if (result.status === "rejected") throw result.reason;
  return Promise.all(work);
}
