// A node that pinned the hub's own CA trusts no other. So the address that it was given must never get a public certificate.
import { Failure } from "../../../core/failure.ts";
import type { Store } from "../../store/store.ts";

/** Records the address that is handed out with the hub's own CA, or with "" that none is. */
export async function notePinned(store: Store, pinned_url: string): Promise<void> {
  const row = await store.db.selectFrom("tls_authority").select("pinned_url").executeTakeFirst();
  if (row?.pinned_url !== pinned_url) await store.db.updateTable("tls_authority").set({ pinned_url }).execute();
}

export async function refuseToStrandNodes(
  store: Store,
  publicUrl: string,
  formerUrls: readonly string[],
): Promise<void> {
  const { pinned_url: pinned = "" } = (await store.db.selectFrom("tls_authority").selectAll().executeTakeFirst()) ?? {};
  const node = await store.db.selectFrom("nodes").select("node_id").where("revoked_at", "is", null).executeTakeFirst();
  const isPinned = (url: string): boolean => pinned === null || new URL(url).origin === new URL(pinned).origin;
  if (pinned === "" || !node || formerUrls.some(isPinned)) return;
  const keep = `--former-url ${pinned ?? "URL"}, so that the hub goes on serving them there`;
  throw new Failure("CONFIG_INVALID", `Nodes have pinned the hub's own CA at ${pinned ?? "its address so far"}.`, {
    remedy: isPinned(publicUrl) ? `Give --public-url another port or name, and add ${keep}.` : `Add ${keep}.`,
  });
}
