import { join } from "node:path";
import type { Disk } from "../../platform/disk.ts";
import type { Hub } from "../hub.ts";
import { newToken, storeToken } from "./tokens.ts";

export const ADMIN_TOKEN_FILE = "admin.token";

/** Writes `admin.token` on the first start, or when `another` is asked for because the last one was lost. */
export async function ensureAdminToken(hub: Hub, disk: Disk, another = false): Promise<void> {
  const path = join(hub.settings.dataDir, ADMIN_TOKEN_FILE);
  const written = await hub.write("tokens", async (tx) => {
    const earlier = await tx.db.selectFrom("operator_tokens").select("name").execute();
    if (earlier.length > 0 && !another) return false;
    const token = newToken();
    const name = earlier.length === 0 ? "admin" : `admin-${tx.now}`;
    await storeToken(tx, token, { name, role: "admin", envs: [], stacks: [], privileged: true }, "hub");
    // Before the commit: a crash in between must not leave a hub that nobody can log in to.
    await disk.write(path, `${token}\n`);
    return true;
  });
  if (written) hub.log.info(`Wrote the admin token to ${path}.`);
}
