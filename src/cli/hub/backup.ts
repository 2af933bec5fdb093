import { createHash } from "node:crypto";
import { dirname, resolve } from "node:path";
import type { Command } from "commander";
import { Failure } from "../../core/failure.ts";
import { isBackupFile } from "../../hub/backup/backup-file.ts";
import { withScratch } from "../../hub/backup/place.ts";
import { takeBackup } from "../../hub/backup/take.ts";
import { systemClock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import { BACKUP_SHA_HEADER } from "../../protocol/backup.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { print } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { addPlaceFlags, type PlaceFlags, placeOf } from "./place-flags.ts";
import { masterKeyOption } from "./vault-flags.ts";

type BackupFlags = OperatorFlags & Partial<PlaceFlags> & { readonly withoutKey?: boolean };

const TIMEOUT_MS = 6 * 3_600_000;

export function define(command: Command): void {
  operatorCommand(command, "tugd hub backup hub.backup", "tugd hub backup hub.backup --data-dir /var/lib/tugd-hub")
    .argument("<file>", "where to write it; an older file is replaced only by a whole backup")
    .option("--without-key", "keep the hub's keys encrypted in it, so that a restore needs the master key too")
    .action(run);
  addPlaceFlags(command, "read this data folder directly, in place of asking the hub").addOption(masterKeyOption());
}

async function run(name: string, flags: BackupFlags): Promise<void> {
  const file = resolve(name);
  const withoutKey = flags.withoutKey ?? false;
  await refuseOtherFile(file);
  if (flags.dataDir === undefined) await download(file, flags, withoutKey);
  else {
    const place = placeOf({ ...flags, dataDir: flags.dataDir });
    await withScratch(dirname(file), async (scratch) => {
      const taken = await takeBackup(place, scratch, { withoutKey }, systemClock);
      await systemDisk.chmod(taken, 0o600);
      await systemDisk.rename(taken, file);
    });
  }
  const bytes = (await systemDisk.stat(file))?.size ?? 0;
  const keys = withoutKey
    ? "It cannot be restored without the hub's master key: keep a copy of that elsewhere."
    : "It holds the hub's keys: whoever has it can read every secret and sign as the hub.";
  print(flags, { file, bytes, holds_key: !withoutKey }, `Wrote ${file} (${bytes} bytes).\n${keys}`);
}

/** A mistyped name must not overwrite a live database, or any other file, with a backup. */
async function refuseOtherFile(file: string): Promise<void> {
  if (!(await systemDisk.realPath(dirname(file)))) {
    throw new Failure("FILE_ACCESS", `The folder ${dirname(file)} does not exist.`, {
      remedy: "Make it, or name another.",
    });
  }
  const found = await systemDisk.stat(file);
  if (!found || (found.kind === "file" && (found.size === 0 || (await isBackupFile(file))))) return;
  throw new Failure("CONFLICT", `${file} exists, and is not an earlier backup.`, { remedy: "Name another file." });
}

function download(file: string, flags: BackupFlags, withoutKey: boolean): Promise<void> {
  return withHub(flags, async (hub) => {
    const reply = await hub.download(hubApi.backup, { body: { without_key: withoutKey }, timeoutMs: TIMEOUT_MS });
    await systemDisk.write(file, verified(reply.body, reply.headers[BACKUP_SHA_HEADER]));
  });
}

async function* verified(body: AsyncIterable<Uint8Array>, sha: string | undefined): AsyncIterable<Uint8Array> {
  const hash = createHash("sha256");
  for await (const chunk of body) {
    hash.update(chunk);
    yield chunk;
  }
  if (hash.digest("hex") === sha) return;
  throw new Failure("HUB_UNAVAILABLE", "The backup arrived cut short or altered, and was not kept.", {
    remedy: "Try again.",
  });
}
