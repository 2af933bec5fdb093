import { chownSync } from "node:fs";
import { basename } from "node:path";
import { isRoot, siblingOf } from "./components.mjs";
import { freePort, must, start, untilReady } from "./process.mjs";
import { trackedDir } from "./track.mjs";

export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

const nobody = 65534;

/** A real PostgreSQL on loopback. */
export async function startPostgres() {
  const { dir, remove } = trackedDir({ busy: true });
  const port = await freePort();
  // PostgreSQL refuses to run as root.
  const asUser = isRoot() ? ["setpriv", `--reuid=${nobody}`, `--regid=${nobody}`, "--clear-groups"] : [];
  if (isRoot()) chownSync(dir, nobody, nobody);
  const tool = (name: string, ...args: string[]) => [...asUser, siblingOf("postgres", name), ...args];
  const options = { cwd: dir, env: { PATH: process.env.PATH } };
  await must(tool("initdb", "-D", dir, "-U", "lab", "-A", "trust", "-E", "UTF8", "--no-sync"), options);
  const settings = ["listen_addresses=127.0.0.1", "fsync=off", "dynamic_shared_memory_type=mmap", "autovacuum=off"];
  const argv = tool("postgres", "-D", dir, "-k", dir, "-p", String(port), ...settings.flatMap((s) => ["-c", s]));
  const boot = () => {
    const server = start(argv, options);
    return untilReady(server, "PostgreSQL", () => server.output.includes("ready to accept connections"));
  };
  const urlOf = (database: string) => `postgres://lab@127.0.0.1:${port}/${database}`;
  let server = await boot();
  let databases = 0;

  return {
    port,
    url: urlOf("postgres"),
    pid: () => server.pid,
    /** Gives the URL of a new database: an empty one, or a copy of the one at `templateUrl`, which must not be in use. */
    async createDatabase(templateUrl = urlOf("template1")) {
      const name = `db${++databases}`;
      await must(
        tool("createdb", "-h", dir, "-p", String(port), "-U", "lab", "-T", basename(templateUrl), name),
        options,
      );
      return urlOf(name);
    },
    async restart() {
      await server.stop("SIGINT");
      server = await boot();
    },
    async stop() {
      await server.stop("SIGQUIT");
      await remove();
    },
  };
}
