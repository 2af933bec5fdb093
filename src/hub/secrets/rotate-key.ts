import { Failure, toFailure } from "../../core/failure.ts";
import type { Rotation } from "../../protocol/backup.ts";
import { isDiskFull } from "../store/failures.ts";
import { emptyLog } from "../store/room.ts";
import type { Store } from "../store/store.ts";
import { KEYRING_LOCK, keyringRows, ROW, replaceKeyring, unwrap, wrap } from "./keyring.ts";
import { type KeyPlace, keyIn, masterKeyPath, randomKey, replaceMasterKey } from "./master-key.ts";

/**
 * Changes the master key in its file. The database takes the new key before the file does, and drops the old one
 * after, so whichever the file holds after a crash opens it. Running hubs have their keys in memory.
 */
export async function rotateMasterKey(store: Store, place: KeyPlace, actor: string): Promise<Rotation> {
  const path = masterKeyPath(place);
  const text = `${randomKey()}\n`;
  const next = await store.write(KEYRING_LOCK, async (tx) => {
    const { keyring, row } = await unwrap(await keyringRows(tx.db), place);
    if (!row.wrapped) {
      throw new Failure("CONFLICT", "This hub has no master key yet.", { remedy: "Start it once, and it makes one." });
    }
    const next = wrap(keyring, keyIn(text) as Buffer, ROW.next);
    await tx.db.deleteFrom("keyring").execute();
    await tx.db
      .insertInto("keyring")
      .values([{ ...row, id: ROW.current }, next])
      .execute();
    return next;
  });
  let retired: string | undefined;
  await store.write(KEYRING_LOCK, async (tx) => {
    if (!(await keyringRows(tx.db)).some(({ content }) => content === next.content)) {
      throw new Failure("CONFLICT", "Someone else changed the master key meanwhile.", { remedy: "Use theirs." });
    }
    await replaceKeyring(store, tx, { ...next, id: ROW.current });
    retired ??= await replaceMasterKey(path, text, tx.now).catch((error: unknown) => {
      // The store then makes room, and tries again.
      if (isDiskFull(error) && store.room) throw error;
      const { code, message } = toFailure(error);
      throw new Failure(code, `Cannot replace ${path}: ${message}`, {
        remedy:
          "The key in it still works. Run this with --data-dir and --master-key-file, as a user who can write there.",
      });
    });
    tx.event({ actor, kind: "key.rotated", detail: "Changed the master key." });
  });
  if (store.dialect === "sqlite") await emptyLog(store.db);
  return { key_file: path, old_key_file: retired as string, shared: store.dialect === "postgres" };
}
