import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "node:tls";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { serve } from "../../../src/hub/http/server.ts";
import { createAuthority } from "../../../src/hub/http/tls/own-certificate.ts";
import { PublicCertificate } from "../../../src/hub/http/tls/public-certificate.ts";
import { decodeJoin } from "../../../src/protocol/join.ts";
import { onBothDatabases, type TestHub } from "../../hub/harness.ts";
import { type Pebble, startPebble } from "../../lab/acme.ts";
import { spawnTugd } from "../../lab/cli.ts";
import { describeWith, freePort, tempDir, tugd, until } from "../../lab/index.ts";
import { untilReady } from "../../lab/process.mjs";

// The shipped copy. In node_modules, its certificate library and the hub's are two versions that share one registry.
vi.mock("acme-client", async () => ({
  ...(await import("node:module")).createRequire(import.meta.url)("../../../dist/hub-acme.cjs"),
}));

const YEAR_MS = 365 * 86_400_000;

/** The serial number of the certificate for `servername`, to a client that trusts only `ca`. */
async function serialAt(port: number, ca: string, servername = "localhost") {
  const socket = connect({ host: "127.0.0.1", port, ca, servername, ALPNProtocols: ["h2", "http/1.1"] });
  await once(socket, "secureConnect");
  const { serialNumber } = socket.getPeerCertificate();
  socket.destroy();
  return serialNumber;
}

describeWith(["pebble", "curl"], "a certificate by ACME", () => {
  let pebble: Pebble;
  beforeAll(async () => {
    pebble = await startPebble();
  });
  afterAll(() => pebble.stop());

  async function certified({ hub }: TestHub, port: number, more = {}) {
    const settings = { name: "localhost", directory: pebble.directory, ca: pebble.ca, ...more };
    const certificate = new PublicCertificate(hub, settings, () => undefined);
    const tls = { ...(await createAuthority(Date.now())), ...certificate.presenter.options };
    const server = await serve(hub, { host: "127.0.0.1", port, tls });
    onTestFinished(() => server.close());
    return certificate;
  }

  onBothDatabases("in the hub", (open, dialect) => {
    if (dialect === "sqlite") {
      test("is renewed with a third of its life left, and a renewal that fails keeps the old one", async () => {
        const [hub, port] = [await open(), await freePort()];
        const http = { host: "127.0.0.1", port: pebble.httpPort };
        const certificate = await certified(hub, port, { http });
        await certificate.start();
        const first = await serialAt(port, pebble.root);
        hub.advance(3 * YEAR_MS);
        expect(await certificate.renew()).toBe(false);

        hub.advance(YEAR_MS);
        http.port = await freePort();
        await expect(certificate.renew()).rejects.toThrow("gave no certificate for localhost");
        http.port = pebble.httpPort;
        expect([await certificate.renew(), await serialAt(port, pebble.root)]).toEqual([false, first]);

        hub.advance(3_600_000);
        expect(await certificate.renew()).toBe(true);
        expect(await serialAt(port, pebble.root)).not.toBe(first);
        await expect(fetch(`http://127.0.0.1:${pebble.httpPort}/`)).rejects.toThrow();
        expect(JSON.stringify(await hub.hub.db.selectFrom("acme_certificates").selectAll().execute())).not.toContain(
          "KEY-",
        );
      });
      return;
    }
    test("is ordered by one hub, proven by the one that the CA reaches, and served by both", async () => {
      const [one, port] = [await open(), await freePort()];
      const [ordering, reached] = [await certified(one, port), await certified(await open(one.same), pebble.tlsPort)];

      const begun = ordering.start();
      await until(() => one.hub.db.selectFrom("acme_certificates").select("name").executeTakeFirst());
      await Promise.all([begun, reached.start()]);

      expect(await serialAt(port, pebble.root)).toBe(await serialAt(pebble.tlsPort, pebble.root));
    });
  });

  test("comes to a hub on 443 with no port 80, and nodes that pinned the hub's own CA keep their way in", async () => {
    const [dataDir, oldPort] = [join(tempDir(), "hub"), await freePort()];
    const oldUrl = `https://localhost:${oldPort}`;
    const serving = (...args: string[]) => {
      const hub = spawnTugd(["hub", "serve", "--data-dir", dataDir, ...args]);
      onTestFinished(() => hub.stop());
      return hub;
    };
    const ready = (hub) => untilReady(hub, "The hub", () => hub.output.includes("Listening on"));
    const pinnedAccess = [
      "--hub",
      oldUrl,
      "--hub-ca",
      join(dataDir, "ca.pem"),
      "--token-file",
      join(dataDir, "admin.token"),
    ];
    const addNode = async (id: string) =>
      decodeJoin((await tugd(["node", "add", id, "--env", "default", ...pinnedAccess])).stdout);
    // On loopback the hub speaks TLS only for ACME, so this one listens on a mapped address.
    const before = await ready(serving("--listen", `[::ffff:127.0.0.1]:${oldPort}`, "--public-url", oldUrl));
    const old = await addNode("old");
    await before.stop();
    const acme = ["--acme-directory", pebble.directory, "--tls-ca", pebble.caFile];
    const moved = [...acme, "--listen", `127.0.0.1:${pebble.tlsPort}`, "--public-url", "https://localhost"];

    const refused = await serving(...moved).exited;
    expect(refused).toMatchObject({ exitCode: 78, output: expect.stringContaining(`--former-url ${oldUrl}`) });
    await ready(serving(...moved, "--former-url", oldUrl));

    await serialAt(pebble.tlsPort, pebble.root);
    await serialAt(oldPort, old.hub.ca);
    expect((await addNode("new")).hub).toEqual({ url: "https://localhost", ca: readFileSync(pebble.caFile, "utf8") });
  });
});
