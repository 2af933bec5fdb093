import { resolve } from "node:path";
import { type Command, Option } from "commander";
import type { HubPlace } from "../../hub/backup/place.ts";
import { isPostgresUrl } from "../../hub/store/store.ts";
import { redactor } from "../command.ts";
import { usage } from "../usage.ts";

export interface PlaceFlags {
  readonly dataDir: string;
  readonly databaseUrl?: string | undefined;
  readonly masterKeyFile?: string | undefined;
}

/** The flags of a command that works on a hub's own files and database. */
export function addPlaceFlags(command: Command, dataDirHelp: string, mandatory = false): Command {
  return command
    .addOption(new Option("--data-dir <dir>", dataDirHelp).makeOptionMandatory(mandatory))
    .addOption(
      new Option("--database-url <url>", "with --data-dir: the hub's postgres:// URL").env("TUGD_DATABASE_URL"),
    );
}

export function placeOf({ dataDir, databaseUrl, masterKeyFile }: PlaceFlags): HubPlace {
  if (databaseUrl && !isPostgresUrl(databaseUrl)) {
    throw usage("--database-url is not a postgres:// URL.", "Leave it out to use SQLite.");
  }
  if (databaseUrl && URL.canParse(databaseUrl)) redactor.add(new URL(databaseUrl).password);
  return {
    dataDir: resolve(dataDir),
    databaseUrl: databaseUrl || undefined,
    masterKeyFile: masterKeyFile ? resolve(masterKeyFile) : undefined,
  };
}
