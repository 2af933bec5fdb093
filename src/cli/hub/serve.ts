import { once } from "node:events";
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { type Command, Option } from "commander";
import { Failure } from "../../core/failure.ts";
import { nearest } from "../../core/text.ts";
import { ensureAdminToken } from "../../hub/auth/tokens.ts";
import type { HubPlace } from "../../hub/backup/place.ts";
import type { Server } from "../../hub/http/server.ts";
import { openHub } from "../../hub/open.ts";
import { DEFAULT_LIMITS, type Limits } from "../../hub/settings.ts";
import { systemClock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import { installationAt } from "../../platform/installation.ts";
import { kernelLocks } from "../../platform/locks.ts";
import { systemdSupervisor } from "../../platform/systemd.ts";
import { commandLog, type JsonFlag, parsePairs, print, repeatable, runnable, stopSignal } from "../command.ts";
import { addPlacementFlags, type PlacementServeFlags, placementSettings } from "../placement/hub-flags.ts";
import { usage } from "../usage.ts";
import { addBackupFlags, type BackupFlags, backupSchedule } from "./backup-flags.ts";
import { certificatesFor, listen } from "./listen.ts";
import { placeOf } from "./place-flags.ts";
import { addTransportFlags, planTransport, type TransportFlags } from "./transport-flags.ts";
import { addVaultFlags, type VaultFlags, vaultSettings } from "./vault-flags.ts";

interface ServeFlags extends JsonFlag, TransportFlags, VaultFlags, PlacementServeFlags {
  readonly dataDir: string;
  readonly databaseUrl?: string;
  readonly limit?: readonly string[];
  readonly newAdminToken?: boolean;
}

export function define(command: Command): void {
  runnable(
    command,
    "tugd hub serve --data-dir ./hub",
    "tugd hub serve --data-dir /var/lib/tugd-hub --listen 0.0.0.0:8770 --public-url https://hub.example.com:8770",
  )
    .requiredOption("--data-dir <dir>", "where the hub keeps its database and admin.token")
    .addOption(new Option("--database-url <url>", "a postgres:// URL, in place of SQLite").env("TUGD_DATABASE_URL"))
    .option("--new-admin-token", "write another admin.token, when the last one is lost")
    .addOption(limitOption())
    .action(run);
  addTransportFlags(command);
  addVaultFlags(command);
  addPlacementFlags(command);
  addBackupFlags(command);
}

async function run(flags: ServeFlags & BackupFlags): Promise<void> {
  const stop = stopSignal();
  // Unhandled, SIGHUP would end the hub, and systemd would take that for a clean stop and not restart it.
  process.on("SIGHUP", () => undefined);
  const log = commandLog("service");
  const transport = planTransport(flags);
  const place = placeOf(flags);
  const settings = {
    ...place,
    publicUrl: transport.publicUrl,
    insecureHttp: flags.insecureHttp,
    vault: await vaultSettings(flags),
    placement: await placementSettings(flags),
    program: [process.execPath, realpathSync(process.argv[1] ?? "")],
    installation: installationAt(),
    backup: await backupSchedule(flags),
    limits: parseLimits(flags.limit),
  };
  await claim(place);
  const certificates = await certificatesFor(place, flags, transport, settings.limits.disk_reserve_bytes, log);
  const hub = await openHub({ ...settings, caPem: certificates.ca }, systemClock, log);
  const servers: Server[] = [];
  stop.addEventListener("abort", () => hub.beginStop());
  try {
    await ensureAdminToken(hub, systemDisk, flags.newAdminToken);
    await listen(hub, flags, transport, certificates, servers);
    log.info(`Listening on ${flags.listen}, as ${transport.publicUrl}.`);
    print(flags, { url: transport.publicUrl }, "");
    await systemdSupervisor(log).ready(`Serving ${transport.publicUrl}`);
    if (!stop.aborted) await once(stop, "abort");
  } finally {
    hub.beginStop();
    await Promise.allSettled(servers.map((server) => server.close()));
    await hub.close();
  }
}

/** Makes the data folder private, and this process's alone: two hubs on one SQLite file would not wake each other. */
async function claim({ dataDir, databaseUrl }: HubPlace): Promise<void> {
  process.umask(0o077);
  await systemDisk.makeFolder(dataDir);
  if (databaseUrl || (await kernelLocks.tryAcquire(join(dataDir, "hub.lock")))) return;
  throw new Failure("CONFLICT", `Another hub is serving ${dataDir}.`, {
    remedy: "Stop it first. To run several hubs, give them one PostgreSQL with --database-url.",
  });
}

const LIMIT_NAMES = Object.keys(DEFAULT_LIMITS);

function limitOption(): Option {
  return new Option("--limit <name=number>", `change a limit (repeatable): ${LIMIT_NAMES.join(", ")}`).argParser(
    repeatable,
  );
}

function parseLimits(pairs: readonly string[] | undefined): Limits {
  const given = Object.entries(parsePairs(pairs)).map(([name, text]) => {
    if (!LIMIT_NAMES.includes(name))
      throw usage(`There is no limit ${name}.`, `Did you mean ${nearest(name, LIMIT_NAMES)}?`);
    if (/^[1-9]\d{0,14}$/.test(text)) return [name, Number(text)];
    throw usage(`The limit ${name} cannot be ${JSON.stringify(text)}.`, "Give a whole number above 0.");
  });
  return { ...DEFAULT_LIMITS, ...Object.fromEntries(given) };
}
