import { chownSync, existsSync, mkdtempSync, renameSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import pg from "pg";
import { attempt } from "../../src/core/attempt.ts";
import { isRoot, program, siblingOf } from "./components.mjs";
import { freePort, must, start, untilReady } from "./process.mjs";
import { forWholeProcess, isTesting, track, trackedDir } from "./track.mjs";

export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

const nobody = 65534;

/** Fills `dir` with a new cluster. In a test run only the first is made, and the others are copies of it. */
async function newCluster(dir: string, make: () => Promise<unknown>) {
  const run = process.env.TUGD_LAB_RUN_DIR;
  if (!run) return make();
  const blank = join(run, "postgres");
  if (existsSync(blank)) return must(["cp", "-aT", blank, dir]);
  await make();
  const copy = mkdtempSync(`${blank}-`);
  await must(["cp", "-aT", dir, copy]);
  // Another worker may have been quicker.
  attempt(() => renameSync(copy, blank));
}

/** A real PostgreSQL on loopback. */
export async function startPostgres() {
  const { dir, remove } = trackedDir({ busy: true });
  const port = await freePort();
  // PostgreSQL refuses to run as root.
  const asUser = isRoot() ? ["setpriv", `--reuid=${nobody}`, `--regid=${nobody}`, "--clear-groups"] : [];
  if (isRoot()) chownSync(dir, nobody, nobody);
  const tool = (name: string, ...args: string[]) => [...asUser, siblingOf("postgres", name), ...args];
  const options = { cwd: dir, env: { PATH: process.env.PATH } };
  await newCluster(dir, () =>
    must(tool("initdb", "-D", dir, "-U", "lab", "-A", "trust", "-E", "UTF8", "--no-sync"), options),
  );
  const settings = ["listen_addresses=127.0.0.1", "fsync=off", "dynamic_shared_memory_type=mmap", "autovacuum=off"];
  if (isTesting()) settings.push("full_page_writes=off", "shared_buffers=32MB");
  const argv = tool("postgres", "-D", dir, "-k", dir, "-p", String(port), ...settings.flatMap((s) => ["-c", s]));
  const boot = () => {
    const server = start(argv, options);
    return untilReady(server, "PostgreSQL", () => server.output.includes("ready to accept connections"));
  };
  const urlOf = (database: string) => `postgres://lab@127.0.0.1:${port}/${database}`;
  let server = await boot();
  let databases = 0;
  const poolers = [];

  /** Writes a file that the server can read, and that is private to it. */
  function writeFile(name: string, content: string) {
    writeFileSync(join(dir, name), content, { mode: 0o600 });
    if (isRoot()) chownSync(join(dir, name), nobody, nobody);
    return join(dir, name);
  }

  return {
    port,
    dir,
    writeFile,
    url: urlOf("postgres"),
    pid: () => server.pid,
    /** Gives the URL of a new database: an empty one, or a copy of the one at `templateUrl`, which must not be in use. */
    async createDatabase(templateUrl = urlOf("template1")) {
      const name = `db${++databases}`;
      const client = new pg.Client({ host: dir, port, user: "lab", database: "postgres" });
      await client.connect();
      await client.query(`create database ${name} template ${basename(templateUrl)}`).finally(() => client.end());
      return urlOf(name);
    },
    /** The same database through the server's Unix socket, on which a query costs less. */
    bySocket: (url: string) => `${url}?host=${dir}`,
    /** Puts a real PgBouncer in transaction mode in front, and gives the URL by which it reaches the one at `url`. */
    async pooled(url: string) {
      const own = await freePort();
      const lines = [
        ...["[databases]", `* = host=127.0.0.1 port=${port} user=lab`, "[pgbouncer]", "listen_addr = 127.0.0.1"],
        ...[`listen_port = ${own}`, "unix_socket_dir =", "auth_type = any", "pool_mode = transaction"],
        ...["default_pool_size = 4", "server_round_robin = 1"],
      ];
      const pooler = start([...asUser, program("pgbouncer"), writeFile(`${own}.ini`, lines.join("\n"))], options);
      poolers.push(await untilReady(pooler, "PgBouncer", () => pooler.output.includes("process up")));
      return url.replace(`:${port}/`, `:${own}/`);
    },
    /** For the janitor: a server that is only killed leaves its shared memory behind. */
    stopCommand: { argv: tool("pg_ctl", "stop", "-D", dir, "-m", "immediate"), env: options.env },
    async restart() {
      await server.stop("SIGINT");
      server = await boot();
    },
    async stop() {
      for (const pooler of poolers) await pooler.stop("SIGKILL");
      await server.stop("SIGQUIT");
      await remove();
    },
  };
}

let shared: Promise<Pick<Postgres, "createDatabase" | "bySocket">>;

/** One server for all the files of a worker, for tests that need only databases of their own. */
export function workersPostgres() {
  shared ??= forWholeProcess(async () => {
    const postgres = await startPostgres();
    track({ command: postgres.stopCommand });
    return postgres;
  });
  return shared;
}
