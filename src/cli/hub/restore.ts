import type { Command } from "commander";
import { Failure } from "../../core/failure.ts";
import { type RestoreOptions, restoreBackup } from "../../hub/backup/restore.ts";
import { masterKeyPath } from "../../hub/keys/master-key.ts";
import { systemClock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import { commandLog, type JsonFlag, print, runnable } from "../command.ts";
import { addPlaceFlags, type PlaceFlags, placeOf } from "./place-flags.ts";
import { masterKeyOption } from "./vault-flags.ts";

export function define(command: Command): void {
  const example = "tugd hub restore hub.backup --data-dir /var/lib/tugd-hub";
  runnable(command, example, `${example} --database-url postgres://tugd@db/tugd`)
    .argument("<file>", "what `tugd hub backup` wrote")
    .option("--allow-damaged", "restore it although some bundles are damaged, or its checksum is wrong")
    .action(run);
  addPlaceFlags(command, "the new hub's data folder", true).addOption(masterKeyOption());
}

async function run(file: string, flags: PlaceFlags & JsonFlag & RestoreOptions): Promise<void> {
  if (!(await systemDisk.realPath(file))) throw new Failure("FILE_ACCESS", `There is no file ${file}.`);
  const place = placeOf(flags);
  const takenAt = await restoreBackup(file, place, systemClock, commandLog(), flags);
  const lines = [
    `Restored the backup of ${new Date(takenAt).toISOString()}.`,
    `Its master key is ${masterKeyPath(place)}. Keep a copy${place.databaseUrl ? ", and give one to every hub" : ""}.`,
    "Make sure that the old hub is stopped. Start this one at the same address, then run `tugd hub review`.",
  ];
  print(flags, { taken_at: takenAt }, lines.join("\n"));
}
