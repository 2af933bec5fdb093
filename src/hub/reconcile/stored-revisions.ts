// Reads and adds a stack's revisions.
import { type Commit, shownCommit } from "../../protocol/commit.ts";
import { batches } from "../store/batches.ts";
import type { Db, Tx } from "../store/transaction.ts";
import type { Revision } from "./revision.ts";
import type { Stack } from "./stack.ts";

export function revisionOf(stack: Stack, id: number): Revision {
  const revision = stack.revisions.get(id);
  if (!revision) throw new Error(`Revision ${id} of ${stack.name} is not stored.`);
  return revision;
}

/** The commit of the latest of these revisions that has this bundle. */
export function commitOf(stack: Stack, sha: string | null | undefined, ids: readonly unknown[]): Commit | undefined {
  const among = new Set(ids);
  const revisions = [...stack.revisions.values()].filter((one) => one.sha === sha && among.has(one.id));
  const commit = revisions.sort((a, b) => b.id - a.id)[0]?.commit;
  return commit && shownCommit(commit);
}

export async function loadRevisions(
  db: Db,
  stack: Pick<Stack, "envId" | "name" | "revisions">,
  ids: readonly number[],
): Promise<void> {
  for (const batch of batches([...new Set(ids)].filter((id) => !stack.revisions.has(id)))) {
    const rows = await db
      .selectFrom("revisions")
      .select(["id", "sha", "body"])
      .where((eb) => eb.and({ env_id: stack.envId, stack: stack.name }))
      .where("id", "in", batch)
      .execute();
    for (const { id, sha, body } of rows) stack.revisions.set(id, { ...JSON.parse(body), id, sha });
  }
}

async function nextRevisionId({ db }: Tx, { envId: env_id, name: stack }: Stack): Promise<number> {
  const { last } = await db
    .selectFrom("revisions")
    .select((eb) => eb.fn.max("id").as("last"))
    .where((eb) => eb.and({ env_id, stack }))
    .executeTakeFirstOrThrow();
  return (last ?? 0) + 1;
}

/** With `hasOwnPins`, its pins are those that are stored under its own id. */
export async function addRevision(
  tx: Tx,
  stack: Stack,
  content: Omit<Revision, "id">,
  { hasOwnPins = false } = {},
): Promise<number> {
  const key = { env_id: stack.envId, stack: stack.name };
  const next = await nextRevisionId(tx, stack);
  const revision = { ...content, ...(hasOwnPins && { images: next }), id: next };
  const { id, sha, ...body } = revision;
  await tx.db
    .insertInto("revisions")
    .values({ ...key, id, sha, body: JSON.stringify(body) })
    .execute();
  stack.revisions.set(id, revision);
  return id;
}
