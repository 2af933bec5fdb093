// The digests to which a revision's tags are fixed. The hub asks no registry: it keeps what the first node found.
import type { Pin, Pins } from "../../protocol/images.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { lastGood } from "./past.ts";
import type { Revision } from "./revision.ts";
import { revisionsIn } from "./spec.ts";
import type { Stack } from "./stack.ts";
import { addRevision, loadRevisions, revisionOf } from "./stored-revisions.ts";

type StackKey = Pick<Stack, "envId" | "name">;

export async function readPins(db: Db, { envId, name }: StackKey, { images }: Pick<Revision, "images">): Promise<Pins> {
  if (images === undefined) return {};
  const row = await db
    .selectFrom("image_pins")
    .select("pins")
    .where((eb) => eb.and({ env_id: envId, stack: name, id: images }))
    .executeTakeFirst();
  return JSON.parse(row?.pins ?? "{}");
}

/** With the first digest, the hub begins to watch the stack's tags. */
export async function writePins(
  { db }: Tx,
  { envId: env_id, name: stack }: StackKey,
  id: number,
  pins: Pins,
): Promise<void> {
  if (Object.keys(pins).length === 0) return;
  const text = JSON.stringify(pins);
  await db
    .insertInto("image_pins")
    .values({ env_id, stack, id, pins: text })
    .onConflict((conflict) => conflict.columns(["env_id", "stack", "id"]).doUpdateSet({ pins: text }))
    .execute();
  if (!Object.values(pins).some(({ digest }) => digest)) return;
  await db
    .insertInto("image_watches")
    .values({ env_id, stack, due_at: 0, check_at: 0, misses: 0, seen: "{}" })
    .onConflict((conflict) => conflict.columns(["env_id", "stack"]).doNothing())
    .execute();
}

/** Those that are fixed, and known to be in use, each changed by `edit`. */
export function fixedIn(pins: Pins, edit: (pin: Pin) => Pin | undefined = (pin) => pin): Pins {
  const edited = Object.entries(pins).map(([tag, pin]) => [tag, pin.digest && !pin.carried && edit(pin)]);
  return Object.fromEntries(edited.filter(([, pin]) => pin));
}

/** The latest revision that has worked. A database that a failed `--pull` did not upgrade has that one's image. */
export function lastToRun({ nodes, spec }: Stack): number | undefined {
  const ran = nodes.flatMap((node) => {
    const good = node.status.running ? lastGood(node, node.status) : undefined;
    return good && "revision" in good ? good.revision : [];
  });
  return (ran.length > 0 ? ran : revisionsIn(spec)).reduce((a, b) => Math.max(a, b), 0) || undefined;
}

/**
 * Adds a revision whose tags are looked at anew, but for those `given`. What a publish leaves as it is keeps the
 * digest that it has in the revision that this one `follows`.
 */
export async function addWithPins(
  tx: Tx,
  stack: Stack,
  content: Omit<Revision, "id">,
  given: Pins = {},
): Promise<number> {
  const { follows, pull } = content;
  if (follows) await loadRevisions(tx.db, stack, [follows]);
  const before = await readPins(tx.db, stack, stack.revisions.get(follows ?? 0) ?? {});
  const carried = fixedIn(before, ({ digest, kept }) =>
    kept === "policy" || (kept === "data" && !pull) ? { digest, kept, carried: true } : undefined,
  );
  const exact = fixedIn(given, ({ digest, kept }) => ({ digest, kept, exact: true }));
  const confirmed = Object.entries(carried).map(([tag, pin]) => [tag, { ...pin, carried: !exact[tag] || undefined }]);
  const id = await addRevision(tx, stack, content, { hasOwnPins: true });
  await writePins(tx, stack, id, { ...exact, ...Object.fromEntries(confirmed) });
  return id;
}

/** The revision with the pins that its bundle had before a tag last moved, for nodes that go back to those images. */
export async function withEarlierPins(tx: Tx, stack: Stack, id: number): Promise<number> {
  const revision = revisionOf(stack, id);
  const pins = await readPins(tx.db, stack, revision);
  if (Object.keys(fixedIn(pins)).length === 0) return id;
  const undone = { ...revision, automatic: undefined, pull: undefined };
  for (let at = revision.follows; at; at = stack.revisions.get(at)?.follows) {
    await loadRevisions(tx.db, stack, [at]);
    const earlier = stack.revisions.get(at);
    if (earlier?.sha !== revision.sha) break;
    const had = await readPins(tx.db, stack, earlier);
    if (Object.entries(fixedIn(pins)).some(([tag, { digest }]) => had[tag]?.digest !== digest))
      return addRevision(tx, stack, { ...undone, images: earlier.images, follows: earlier.follows });
  }
  return addRevision(tx, stack, { ...undone, images: undefined, follows: undefined });
}
