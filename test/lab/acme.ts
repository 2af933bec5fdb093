import { join } from "node:path";
import { createAuthority, issueServerCertificate } from "../../src/hub/http/tls/own-certificate.ts";
import { program } from "./components.mjs";
import { tempDir, writeFiles } from "./files.ts";
import { freePort, must, start, until } from "./process.mjs";

export type Pebble = Awaited<ReturnType<typeof startPebble>>;

/** Let's Encrypt's test CA. It checks names on `httpPort` and `tlsPort`, in place of 80 and 443. */
export async function startPebble({ inside = (argv: string[]) => argv, ...settings } = {}) {
  const [port, adminPort, httpPort, tlsPort] = await Promise.all([1, 2, 3, 4].map(() => freePort()));
  const authority = await createAuthority(Date.now());
  const { cert, key } = await issueServerCertificate(authority, ["127.0.0.1"], Date.now());
  const dir = tempDir({ cert, key, "ca.pem": authority.cert });
  const [caFile, directory] = [join(dir, "ca.pem"), `https://127.0.0.1:${port}/dir`];
  const addresses = { listenAddress: `127.0.0.1:${port}`, managementListenAddress: `127.0.0.1:${adminPort}` };
  const pebble = { ...addresses, certificate: "cert", privateKey: "key", httpPort, tlsPort, ...settings };
  writeFiles(dir, { config: JSON.stringify({ pebble }) });
  // Every order is checked afresh, and at once.
  const env = { PEBBLE_VA_NOSLEEP: "1", PEBBLE_AUTHZREUSE: "0", PEBBLE_WFE_NONCEREJECT: "0" };
  const server = start(inside([program("pebble"), "-config", "config"]), { cwd: dir, env });
  const get = (url: string) => must(inside([program("curl"), "-fsS", "--noproxy", "*", "--cacert", caFile, url]));
  await until(() => get(directory));
  const root = await until(() => get(`https://127.0.0.1:${adminPort}/roots/0`));
  const ca = `${authority.cert}${root}\n`;
  writeFiles(dir, { "ca.pem": ca });
  /** `root` signs what it issues. `ca` has that, and the CA of its own address. */
  return { directory, httpPort, tlsPort, root, ca, caFile, log: () => server.output, stop: () => server.stop() };
}
