import type { Command } from "commander";
import { openExistingStore } from "../../hub/backup/place.ts";
import { rotateMasterKey } from "../../hub/keys/keyring.ts";
import { systemClock } from "../../platform/clock.ts";
import type { Rotation } from "../../protocol/backup.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { commandLog, print } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { addPlaceFlags, type PlaceFlags, placeOf } from "./place-flags.ts";
import { masterKeyOption } from "./vault-flags.ts";

type Flags = OperatorFlags & Partial<PlaceFlags>;

export function define(command: Command): void {
  operatorCommand(command, "tugd hub rotate-key", "tugd hub rotate-key --data-dir /var/lib/tugd-hub").action(run);
  addPlaceFlags(command, "work on this data folder directly, in place of asking the hub").addOption(masterKeyOption());
}

async function run(flags: Flags): Promise<void> {
  const rotation = await rotate(flags);
  const lines = [
    `The new master key is in ${rotation.key_file}. Keep a copy of it elsewhere.`,
    rotation.shared && "Copy it to every other hub on this database. They go on serving, but cannot start without it.",
    `The old key is in ${rotation.old_key_file}. Earlier backups that were taken with --without-key need it.`,
    "Take a new backup, and delete the old key with the last of those.",
  ];
  print(flags, rotation, lines.filter(Boolean).join("\n"));
}

async function rotate(flags: Flags): Promise<Rotation> {
  if (flags.dataDir === undefined) return withHub(flags, (hub) => hub.call(hubApi.rotateKey));
  const place = placeOf({ ...flags, dataDir: flags.dataDir });
  const store = await openExistingStore(place, systemClock, commandLog());
  return rotateMasterKey(store, place, "hub").finally(() => store.close());
}
