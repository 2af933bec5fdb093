import { homedir } from "node:os";
import { join } from "node:path";
import type { ConnectionOptions } from "node:tls";
import pg from "pg";
import { Failure } from "../../core/failure.ts";
import { systemDisk } from "../../platform/disk.ts";

const CONNECT_TIMEOUT_MS = 10_000;

/** For each `sslmode`, whether each try in turn uses TLS. */
const TRIES = new Map([
  ["disable", [false]],
  ["allow", [false, true]],
  ["prefer", [true, false]],
  ["require", [true]],
  ["verify-ca", [true]],
  ["verify-full", [true]],
]);

/** A URL's parameter, else its variable, as psql looks them up. */
type Setting = (name: string) => string | undefined;

/** The ways to connect that psql would try with this URL, in its order. The driver reads `sslmode` otherwise. */
export async function waysToConnect(url: string, env: NodeJS.ProcessEnv = process.env): Promise<pg.ClientConfig[]> {
  const [, address = "", query = ""] = /^([^?]*)\??(.*)$/s.exec(url) ?? [];
  const given = Object.fromEntries(new URLSearchParams(query));
  const setting: Setting = (name) => given[name] || env[`PG${name.toUpperCase()}`] || undefined;
  const others = query.split("&").filter((pair) => pair !== "" && !pair.startsWith("ssl"));
  const types = new pg.TypeOverrides();
  // Times, counts and sequence numbers all fit in a double.
  types.setTypeParser(pg.types.builtins.INT8, Number);
  types.setTypeParser(pg.types.builtins.NUMERIC, Number);
  const plain = {
    connectionString: others.length > 0 ? `${address}?${others.join("&")}` : address,
    application_name: "tugd-hub",
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    keepAlive: true,
    types,
    ssl: false,
  };
  const verifies = given.ssl === "true" || given.ssl === "1" || setting("sslrootcert") === "system";
  const mode = given.sslmode || (verifies ? "verify-full" : (setting("sslmode") ?? "prefer"));
  const tries = TRIES.get(mode);
  if (!tries) throw refused(`There is no sslmode ${JSON.stringify(mode)}.`, `Use ${[...TRIES.keys()].join(", ")}.`);
  if (mode === "disable" || new pg.Client(plain).host.startsWith("/")) return [plain];
  const ssl = await tlsOptions(mode, setting, join(env.HOME ?? homedir(), ".postgresql"));
  const secure = { ...plain, ssl, sslnegotiation: setting("sslnegotiation") } as pg.ClientConfig;
  return tries.map((usesTls) => (usesTls ? secure : plain));
}

async function tlsOptions(mode: string, setting: Setting, ownFolder: string): Promise<ConnectionOptions> {
  async function file(name: string, usual: string): Promise<Buffer | undefined> {
    const path = setting(name);
    // A service's user may have no home that it can read.
    if (!path) return systemDisk.read(join(ownFolder, usual)).catch(() => undefined);
    const content = await systemDisk.read(path);
    if (content) return content;
    throw refused(`The ${name} file ${path} does not exist.`, "Correct it in --database-url.");
  }
  const ca = setting("sslrootcert") === "system" ? undefined : await file("sslrootcert", "root.crt");
  if (mode !== "verify-full" && !ca && (mode === "verify-ca" || setting("sslrootcert"))) {
    const remedy = "Name the server's CA with sslrootcert=FILE, or use sslmode=verify-full with a public CA.";
    throw refused(`sslmode=${mode} has no CA of its own to check the database's certificate by.`, remedy);
  }
  return {
    ca,
    crl: await file("sslcrl", "root.crl"),
    cert: await file("sslcert", "postgresql.crt"),
    key: await file("sslkey", "postgresql.key"),
    passphrase: setting("sslpassword"),
    // With a CA at hand, psql checks the chain in every mode, and the name only in the strictest.
    rejectUnauthorized: mode === "verify-full" || ca !== undefined,
    ...(mode !== "verify-full" && { checkServerIdentity: () => undefined }),
  };
}

function refused(fact: string, remedy: string): Failure {
  return new Failure("CONFIG_INVALID", fact, { remedy });
}
