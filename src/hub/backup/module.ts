import { createHash } from "node:crypto";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { systemDisk } from "../../platform/disk.ts";
import { BACKUP_SHA_HEADER } from "../../protocol/backup.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { ADMIN_TOKEN_FILE, ensureAdminToken } from "../auth/tokens.ts";
import { Reply, route } from "../http/route.ts";
import type { Hub, Module } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import { underReview } from "../reconcile/review-gate.ts";
import { usedBytes } from "../store/room.ts";
import { acceptRestore } from "./accept.ts";
import { withScratch } from "./place.ts";
import { reviewOf } from "./review.ts";
import { backUpIfDue } from "./scheduled.ts";
import { noRoomForBackup, takeBackup } from "./take.ts";

const LOOK_EVERY_MS = 5000;

const backup = route(hubApi.backup, ({ hub, actor, body, request }) =>
  withScratch(hub.settings.dataDir, async (scratch) => {
    if (hub.room?.fits(await usedBytes(hub)) === false) throw noRoomForBackup();
    const options = { withoutKey: body.without_key, keyring: await keyringOf(hub) };
    const file = await takeBackup(hub.settings, scratch, options, hub.clock);
    const hash = createHash("sha256");
    for await (const chunk of systemDisk.stream(file)) hash.update(chunk);
    const detail = `Took a backup, ${body.without_key ? "without" : "with"} the key to its secrets.`;
    await hub.write([], async (tx) => tx.event({ actor, kind: "backup.taken", detail }));
    // The open file outlives its folder, so nothing is left behind however the download ends.
    const stream = (await open(file)).createReadStream({ signal: request.signal }).on("error", () => undefined);
    return new Reply(
      200,
      { "content-type": "application/vnd.sqlite3", [BACKUP_SHA_HEADER]: hash.digest("hex") },
      stream,
    );
  }),
);

const review = route(hubApi.reviewRestore, ({ hub }) => reviewOf(hub));

const accept = route(hubApi.acceptRestore, async ({ hub, actor, body }) => ({
  jump: await acceptRestore(hub, actor, body.allow_offline),
}));

/** Backups, and the caution of a hub that was started from one. */
export const backupModule: Module = {
  routes: [backup, review, accept],

  async start(hub) {
    const { backup: schedule } = hub.settings;
    if (schedule) hub.every("The hub's backup", { pauseMs: LOOK_EVERY_MS }, () => backUpIfDue(hub, schedule));
    if (!(await underReview(hub))) return;
    await beginReview(hub);
    hub.log.warn("Started from a backup: no orders are given until `tugd hub review --accept`.");
  },
};

async function beginReview(hub: Hub): Promise<void> {
  const first = await hub.db
    .selectFrom("restores")
    .select("taken_at")
    .where("started_at", "is", null)
    .executeTakeFirst();
  if (!first) return;
  // The file may have been lost with the old hub's disk.
  if (!(await systemDisk.stat(join(hub.settings.dataDir, ADMIN_TOKEN_FILE))))
    await ensureAdminToken(hub, systemDisk, true);
  await hub.write("restore", async (tx) => {
    await tx.db.updateTable("restores").set({ started_at: tx.now }).execute();
    await tx.db.deleteFrom("presence").execute();
    // Any of them may have been revoked since.
    await tx.db.deleteFrom("sessions").execute();
    // These grants may have been used since, and a second holder must not get to use one again.
    await tx.db.updateTable("enrolments").set({ offered_jti: null }).execute();
    const detail = `Started from the backup of ${new Date(first.taken_at).toISOString()}.`;
    tx.event({ actor: "hub", kind: "restore.started", detail });
  });
}
