// A real PostgreSQL as a Compose service, and a client that remembers which of its rows were acknowledged.
// No registry is needed: its image is made of the machine's own programs, with the libraries that they load.
import { execFileSync } from "node:child_process";
import { copyFileSync, cpSync, existsSync, mkdirSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { lockCache, prefixOf, program, siblingOf } from "./components.mjs";
import { busyboxRoot } from "./engine.mjs";
import type { Host } from "./host.ts";
import { untilReady } from "./process.mjs";

const NOBODY = 65534;
const TOOLS = ["postgres", "psql", "pg_dump", "pg_isready", "pgbench"];
export const postgresImage = "lab/postgres:1";
export const PGDATA = "/var/lib/postgresql/data";

/** `initdb` takes seconds, so the cache has what it makes. Its WAL segments are small, and it has the table `rows`. */
function makeCluster(dir: string) {
  const asUser = ["setpriv", `--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups"];
  const temp = execFileSync(asUser[0], [...asUser.slice(1), "mktemp", "-d"], { encoding: "utf8", cwd: "/" }).trim();
  const tool = (name: string, args: string[], input = "") =>
    execFileSync(asUser[0], [...asUser.slice(1), siblingOf("postgres", name), ...args], {
      cwd: "/",
      input,
      stdio: "pipe",
      env: { TZ: "UTC0", PATH: process.env.PATH },
    });
  try {
    tool("initdb", [
      "-D",
      temp,
      "-U",
      "app",
      "-A",
      "trust",
      "--no-locale",
      "-E",
      "UTF8",
      "--no-sync",
      "--wal-segsize=1",
    ]);
    tool(
      "postgres",
      ["--single", "-F", "-D", temp, "postgres"],
      "create table rows (id int primary key, note text);\n",
    );
    writeFileSync(join(temp, "pg_hba.conf"), "local all all trust\nhost all all all trust\n");
    const settings = [
      "listen_addresses='*'",
      "unix_socket_directories='/tmp'",
      "timezone='UTC0'",
      "log_timezone='UTC0'",
    ];
    writeFileSync(
      join(temp, "postgresql.conf"),
      [...settings, "shared_buffers=16MB", "jit=off", "autovacuum=off", ""].join("\n"),
    );
    execFileSync("tar", ["-cf", join(dir, "cluster.tar"), "-C", temp, "."]);
  } finally {
    rmSync(temp, { recursive: true, force: true });
  }
}

/** The server finds its own files from the path of its program, so they keep their layout beneath /pg. */
async function makeImage(archive: string) {
  const server = realpathSync(program("postgres"));
  const version = basename(dirname(dirname(server)));
  const root = `${archive}.partial`;
  const bin = join(root, `pg/lib/postgresql/${version}/bin`);
  rmSync(root, { recursive: true, force: true });
  await busyboxRoot(root);
  for (const folder of [bin, join(bin, "../lib"), join(root, "pg/libs")]) mkdirSync(folder, { recursive: true });
  for (const name of TOOLS) {
    const path = join(dirname(server), name);
    copyFileSync(path, join(bin, name));
    for (const [library] of execFileSync("ldd", [path], { encoding: "utf8" }).matchAll(/\/\S+(?= \(0x)/g))
      copyFileSync(library, join(root, "pg/libs", /\/ld-/.test(library) ? "ld.so" : basename(library)));
    const line = `exec /pg/libs/ld.so --library-path /pg/libs ${bin.slice(root.length)}/${name} "$@"`;
    writeFileSync(join(root, "bin", name), `#!/bin/sh\n${line}\n`, { mode: 0o755 });
  }
  copyFileSync(join(dirname(server), "../lib/plpgsql.so"), join(bin, "../lib/plpgsql.so"));
  const zones = `share/postgresql/${version}/timezonesets`;
  cpSync(join("/usr", zones), join(root, "pg", zones), { recursive: true });
  makeCluster(join(root, "pg"));
  const pack =
    'chmod -R a+rX . && chmod 1777 tmp && tar --owner=0 --group=0 -I "gzip -1" -cf "$0.new" . && mv "$0.new" "$0"';
  execFileSync("sh", ["-ec", pack, archive], { cwd: root });
  rmSync(root, { recursive: true });
}

/** Gives a host the image of the services below. Each `tag` is another image with the same programs. */
export async function importPostgres(host: Pick<Host, "docker">, tag = postgresImage) {
  const archive = prefixOf("postgres-image.tar.gz");
  if (!existsSync(archive)) {
    const unlock = lockCache("postgres-image");
    if (!existsSync(archive)) await makeImage(archive).finally(unlock);
    else unlock();
  }
  await host.docker(["import", "--change", `ENV IMAGE=${tag}`, archive, tag]);
}

/** A service that has `psql`, `pg_dump`, `pg_isready` and `pgbench`, which reach the service `db`. */
export function postgresClient(command: string[], { environment = {}, ...more } = {}) {
  const defaults = { PGHOST: "db", PGUSER: "app", PGDATABASE: "postgres" };
  return {
    image: postgresImage,
    init: true,
    command,
    environment: { ...defaults, ...environment },
    ...more,
  };
}

/** A job that runs this SQL on `db`. */
export function migration(sql: string) {
  return postgresClient(["psql", "-v", "ON_ERROR_STOP=1", "-c", sql], {
    depends_on: { db: { condition: "service_healthy" } },
  });
}

/** On an empty `source` it starts with the empty table `rows`. Declare the volume, and use Engine 25 or later. */
export function postgresService({ source = "pgdata", environment = {}, ...more } = {}) {
  const script = `cd ${PGDATA}; [ -e PG_VERSION ] || { tar -xf /pg/cluster.tar && chown ${NOBODY}:${NOBODY} . && chmod 700 .; }
    exec start-stop-daemon -S -c nobody -x /bin/postgres -- -D ${PGDATA}`;
  return postgresClient(["sh", "-ec", script], {
    init: false,
    volumes: [`${source}:${PGDATA}`],
    environment: { PGHOST: "/tmp", ...environment },
    stop_signal: "SIGINT",
    healthcheck: { test: ["CMD", "pg_isready", "-q"], start_period: "1m", start_interval: "1s", interval: "10s" },
    ...more,
  });
}

/** The output of `psql -At` in a container of `postgresService`. */
export function query(host: Pick<Host, "docker">, container: string, sql: string) {
  return host.docker(["exec", container, "psql", "-At", "-v", "ON_ERROR_STOP=1", "-c", sql]);
}

export async function rowsIn(host: Pick<Host, "docker">, container: string) {
  return new Set((await query(host, container, "select id from rows")).split("\n").filter(Boolean).map(Number));
}

/**
 * Inserts rows without end from the network of `machine`, such as a host, on a connection that it keeps for as long as
 * it works. It goes from one `host:port` to the next when it fails.
 */
export async function startWriter(machine: Pick<Host, "spawn">, addresses: string[], { everyMs = 50, first = 1 } = {}) {
  const script = fileURLToPath(new URL("database-writer.mjs", import.meta.url));
  const child = machine.spawn([process.execPath, script, JSON.stringify({ addresses, everyMs, first })]);
  const lines = () =>
    [...child.stdout.matchAll(/^(\d+) (\d+)\n/gm)].map(([, id, atMs]) => ({ id: Number(id), atMs: Number(atMs) }));
  const writer = {
    acknowledged: () => lines().map(({ id }) => id),
    /** The longest time for which no row was acknowledged, from `sinceMs` on. */
    longestGapMs: (sinceMs = 0) =>
      lines().reduce(
        (most, { atMs }, at, all) => (at > 0 && atMs >= sinceMs ? Math.max(most, atMs - all[at - 1].atMs) : most),
        0,
      ),
    /** Waits until so many more rows have been acknowledged. */
    async more(count = 3) {
      const wanted = lines().length + count;
      await untilReady(child, "The writer", () => lines().length >= wanted);
    },
    /** The rows that were acknowledged until now, and that this container lacks. */
    async lostIn(host: Pick<Host, "docker">, container: string) {
      const acknowledged = writer.acknowledged();
      const rows = await rowsIn(host, container);
      return acknowledged.filter((id) => !rows.has(id));
    },
    stop: () => child.stop("SIGKILL"),
  };
  await writer.more();
  return writer;
}
