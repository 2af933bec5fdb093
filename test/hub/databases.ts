// Databases that are as the migrations leave them. Running those for each test would cost more than most tests do.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { databaseOf } from "../../src/hub/backup/place.ts";
import { openStore } from "../../src/hub/store/store.ts";
import { systemClock } from "../../src/platform/clock.ts";
import { silentLog } from "../../src/platform/log.ts";
import { workersPostgres } from "../lab/postgres.ts";
import { trackedDir } from "../lab/track.mjs";

async function migrated(location: string) {
  await (await openStore(location, systemClock, silentLog)).close();
  return location;
}

let blankFile: Promise<Buffer>;

/** A new data folder with such a SQLite file. */
export async function newDataDir() {
  blankFile ??= migrated(join(trackedDir({ busy: true }).dir, "blank.db")).then((file) => readFileSync(file));
  const dataDir = trackedDir({ busy: true }).dir;
  writeFileSync(databaseOf({ dataDir }), await blankFile, { mode: 0o600 });
  return dataDir;
}

const OURS = "from pg_class where relnamespace = 'public'::regnamespace";
const LOOK = `select
  (select string_agg(quote_ident(relname), ',') ${OURS} and relkind = 'r' and pg_relation_size(oid) > 0) as written,
  (select sum(hashtext(relname || relnatts)) ${OURS}) + (select count(*) from pg_attribute where attisdropped) as shape`;

type Database = Awaited<ReturnType<typeof newDatabase>>;
const spare: Database[] = [];
let template: Promise<string>;

async function newDatabase() {
  const postgres = await workersPostgres();
  template ??= postgres.createDatabase().then(migrated);
  const url = postgres.bySocket(await postgres.createDatabase(await template));
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  const look = async () => (await client.query(LOOK)).rows[0];
  const blank = await look();
  const seeds = [];
  for (const table of blank.written.split(",")) {
    const [{ rows }] = (await client.query(`select json_agg(it)::text as rows from ${table} as it`)).rows;
    seeds.push(
      `insert into ${table} select * from json_populate_recordset(null::${table}, ${pg.escapeLiteral(rows ?? "[]")})`,
    );
  }

  const database = {
    url,
    /** For when its hubs are closed. One whose tables a test has altered is not used again. */
    async giveBack() {
      const { written, shape } = await look();
      if (shape !== blank.shape) return client.end();
      await client.query([`truncate ${written} restart identity cascade`, ...seeds].join(";"));
      spare.push(database);
    },
  };
  return database;
}

/** Such a database on the worker's PostgreSQL. Emptying a used one is far cheaper than copying the template. */
export async function borrowDatabase(): Promise<Database> {
  return spare.pop() ?? newDatabase();
}
