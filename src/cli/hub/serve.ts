import { once } from "node:events";
import { resolve } from "node:path";
import type { Command } from "commander";
import { ensureAdminToken } from "../../hub/access/admin-token.ts";
import { serve } from "../../hub/http/server.ts";
import { openHub } from "../../hub/open.ts";
import { DEFAULT_LIMITS } from "../../hub/settings.ts";
import { systemClock } from "../../system/clock.ts";
import { systemDisk } from "../../system/disk.ts";
import { commandLog, type JsonFlag, print, runnable, stopSignal } from "../command.ts";
import { addPlacementFlags, type PlacementServeFlags, placementSettings } from "../placement/hub-flags.ts";
import { addVaultFlags, type VaultFlags, vaultSettings } from "./vault-flags.ts";

interface ServeFlags extends JsonFlag, VaultFlags, PlacementServeFlags {
  readonly dataDir: string;
  readonly listen: string;
  readonly publicUrl?: string;
  readonly databaseUrl?: string;
}

export function define(command: Command): void {
  runnable(command, "tugd hub serve --data-dir /var/lib/tugd-hub")
    .requiredOption("--data-dir <dir>", "where the hub keeps its database and admin.token")
    .option("--listen <host:port>", "the address to listen on", "127.0.0.1:8770")
    .option("--public-url <url>", "where nodes reach the hub")
    .option("--database-url <url>", "a postgres:// URL, in place of SQLite")
    .action(run);
  addVaultFlags(command);
  addPlacementFlags(command);
}

async function run(flags: ServeFlags): Promise<void> {
  const stop = stopSignal();
  const { hostname, port } = new URL(`tcp://${flags.listen}`);
  const publicUrl = flags.publicUrl ?? `http://${flags.listen}`;
  const settings = {
    dataDir: resolve(flags.dataDir),
    databaseUrl: flags.databaseUrl,
    publicUrl,
    vault: await vaultSettings(flags),
    placement: await placementSettings(flags),
    limits: DEFAULT_LIMITS,
  };
  await systemDisk.makeFolder(settings.dataDir);
  const hub = await openHub(settings, systemClock, commandLog("service"));
  try {
    await ensureAdminToken(hub, systemDisk);
    const server = await serve(hub, { host: hostname, port: Number(port) });
    hub.log.info(`Listening on ${publicUrl}.`);
    print(flags, { url: publicUrl }, "");
    if (!stop.aborted) await once(stop, "abort");
    hub.beginStop();
    await server.close();
  } finally {
    await hub.close();
  }
}
