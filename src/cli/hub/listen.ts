// The hub's certificates, and the ports on which it shows them.
import { join } from "node:path";
import { toFailure } from "../../core/failure.ts";
import { type HubPlace, openHubStore } from "../../hub/backup/place.ts";
import { type Server, serve } from "../../hub/http/server.ts";
import { notePinned, refuseToStrandNodes } from "../../hub/http/tls/pinned.ts";
import type { Hub } from "../../hub/hub.ts";
import { openKeyring } from "../../hub/keys/keyring.ts";
import { watchCertificate } from "../../hub/notify/warnings.ts";
import { systemClock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import type { Log } from "../../platform/log.ts";
import { type Certificates, givenCertificates, type Transport, type TransportFlags } from "./transport-flags.ts";

export async function certificatesFor(
  place: HubPlace,
  flags: TransportFlags,
  transport: Transport,
  reserveBytes: number,
  log: Log,
): Promise<Certificates> {
  const { names, publicUrl, formerUrls, acme } = transport;
  if (transport.tls !== "own") return givenCertificates(flags, transport);
  const { ownCertificate } = await import("../../hub/http/tls/own-certificate.ts");
  const store = await openHubStore(place, systemClock, log, reserveBytes);
  try {
    const { ca, ...tls } = await ownCertificate(store, await openKeyring(store, place, log), names, systemClock.now());
    const caFile = join(place.dataDir, "ca.pem");
    // A full disk must not keep the hub from starting.
    if ((await systemDisk.read(caFile))?.toString() !== ca) await systemDisk.write(caFile, ca, 0o644);
    if (acme) {
      await refuseToStrandNodes(store, publicUrl, formerUrls);
      return { tls, ca: (await givenCertificates(flags, transport)).ca };
    }
    await notePinned(store, publicUrl).catch((error) => log.warn(toFailure(error).detail));
    log.info(
      `Using the hub's own certificate for ${names.join(", ")}. Operators trust it with \`tugd login --hub-ca ${caFile}\`.`,
    );
    return { tls, ca };
  } finally {
    await store.close();
  }
}

/** Adds each server to `servers` as it opens, so that the caller can close them whatever fails. */
export async function listen(
  hub: Hub,
  flags: TransportFlags,
  transport: Transport,
  { tls, ca }: Certificates,
  servers: Server[],
): Promise<void> {
  const { host, acme, formerPorts } = transport;
  watchCertificate(hub, tls?.cert);
  const certificate =
    acme &&
    new (await import("../../hub/http/tls/public-certificate.ts")).PublicCertificate(hub, { ...acme, ca }, (cert) =>
      watchCertificate(hub, cert),
    );
  const shown = tls && { ...tls, ...certificate?.presenter.options };
  const server = await serve(hub, { host, port: transport.port, tls: shown, behindProxy: flags.behindProxy });
  servers.push(server);
  for (const port of formerPorts) servers.push(await serve(hub, { host, port, tls }));
  if (transport.tls === "given") process.on("SIGHUP", () => void readAgain(hub, server, flags, transport));
  if (!certificate) return;
  await certificate.start();
  await notePinned(hub, "");
}

async function readAgain(hub: Hub, server: Server, flags: TransportFlags, transport: Transport): Promise<void> {
  const { log } = hub;
  try {
    const { tls } = await givenCertificates(flags, transport);
    if (tls) server.useCertificate(tls);
    watchCertificate(hub, tls?.cert);
    log.info("Read the certificate again.");
  } catch (error) {
    log.error(`Keeping the old certificate: ${toFailure(error).detail}`);
  }
}
