import { X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { hostname } from "node:os";
import { createSecureContext } from "node:tls";
import { type Command, Option } from "commander";
import { decodeText } from "../../core/decode.ts";
import { Failure, messageOf } from "../../core/failure.ts";
import type { AcmeSettings } from "../../hub/http/tls/acme-order.ts";
import { systemDisk } from "../../platform/disk.ts";
import { isLoopback, readCa } from "../../platform/http/http.ts";
import { repeatable } from "../command.ts";
import { usage } from "../usage.ts";

export interface TransportFlags {
  readonly listen: string;
  readonly publicUrl?: string | undefined;
  readonly tlsCert?: string | undefined;
  readonly tlsKey?: string | undefined;
  readonly tlsCa?: string | undefined;
  readonly behindProxy?: boolean | undefined;
  readonly insecureHttp?: boolean | undefined;
  readonly acme?: boolean | undefined;
  readonly acmeDirectory?: string | undefined;
  readonly acmeEmail?: string | undefined;
  readonly acmeHttpPort?: string | undefined;
  readonly formerUrl?: readonly string[] | undefined;
}

export interface Transport {
  readonly host: string;
  readonly port: number;
  readonly publicUrl: string;
  /** Whose certificate the hub serves. */
  readonly tls: "none" | "given" | "own";
  /** The names that the hub's own certificate is for. */
  readonly names: readonly string[];
  /** With it, the public name gets a certificate from that CA, and any other the hub's own. */
  readonly acme: AcmeSettings | undefined;
  /** Where nodes that pinned the hub's own CA still find it, and the further ports that this takes. */
  readonly formerUrls: readonly string[];
  readonly formerPorts: readonly number[];
}

const LETS_ENCRYPT = "https://acme-v02.api.letsencrypt.org/directory";
const NOT_OWN = ["tlsCert", "behindProxy", "insecureHttp"];

export function addTransportFlags(command: Command, { forInstall = false } = {}): void {
  const options = [
    forInstall
      ? new Option("--listen <host:port>", "the address to listen on (default: any, on the port of --public-url)")
      : new Option("--listen <host:port>", "the address to listen on").default("127.0.0.1:8770"),
    new Option(
      "--public-url <url>",
      `where nodes reach the hub (default: ${forInstall ? "as before" : "from --listen"})`,
    ),
    new Option(
      "--acme",
      `get and renew a certificate by ACME${forInstall ? " (default for a new public name)" : ""}`,
    ).conflicts(NOT_OWN),
    ...(forInstall ? [new Option("--no-acme", "use the hub's own CA, also for a public name")] : []),
    new Option("--acme-directory <url>", "the ACME CA (default: Let's Encrypt); implies --acme").conflicts(NOT_OWN),
    new Option("--acme-email <address>", "where that CA may write to you"),
    new Option(
      "--acme-http-port <port>",
      "where its calls to port 80 arrive (default: 80, or unused for a hub on 443)",
    ),
    new Option("--former-url <url>", "go on serving nodes that pinned the hub's own CA there (repeatable)").argParser(
      repeatable,
    ),
    new Option("--tls-cert <file>", "your certificate and its chain (default off loopback: one that the hub makes)"),
    new Option("--tls-key <file>", "its private key"),
    new Option("--tls-ca <file>", "the private CA behind your certificate or your proxy's, for nodes to pin"),
    new Option("--behind-proxy", "speak plain HTTP, because a proxy in front ends TLS").conflicts([
      "tlsCert",
      "insecureHttp",
    ]),
    new Option("--insecure-http", "speak plain HTTP, on a private overlay"),
  ];
  for (const option of options) command.addOption(option.helpGroup("Transport:"));
}

export function planTransport(flags: TransportFlags): Transport {
  const listen = listenUrl(flags.listen);
  if (Boolean(flags.tlsCert) !== Boolean(flags.tlsKey))
    throw usage("A certificate and its key go together.", "Give both --tls-cert and --tls-key.");
  const usesAcme = flags.acme || flags.acmeDirectory !== undefined;
  const plain = flags.behindProxy || flags.insecureHttp || (isLoopback(listen.url) && !usesAcme);
  const tls = flags.tlsCert ? "given" : plain ? "none" : "own";
  const everywhere = ["0.0.0.0", "[::]"].includes(listen.url.hostname);
  const url = publicUrl(
    flags.publicUrl ??
      `${tls === "none" ? "http" : "https"}://${everywhere ? hostname() : listen.url.hostname}:${listen.port}`,
  );
  if (url.protocol === "http:" && flags.behindProxy)
    throw usage("The hub must know its proxy's address.", "Give --public-url https://….");
  if (url.protocol === "http:" && tls !== "none") {
    throw usage(
      `The hub speaks TLS on ${flags.listen}, but --public-url starts with http://.`,
      "Use https://, or --insecure-http on a private overlay.",
    );
  }
  if (flags.tlsCa && ((tls === "own" && !usesAcme) || url.protocol === "http:"))
    throw usage("--tls-ca has no certificate to vouch for.", "Give it with --tls-cert, --acme or --behind-proxy.");
  const former = formerUrls(flags, tls, usesAcme ? url : undefined);
  const local = everywhere ? ["localhost", "127.0.0.1"] : [listen.url.hostname];
  const names = new Set([...[url, ...former].map(({ hostname }) => hostname), ...local].map(unbracketed));
  const host = unbracketed(listen.url.hostname);
  return {
    host,
    port: listen.port,
    publicUrl: url.href.replace(/\/+$/, ""),
    tls,
    names: [...names],
    acme: usesAcme ? acmeSettings(flags, url, host) : undefined,
    formerUrls: former.map(({ href }) => href.replace(/\/+$/, "")),
    formerPorts: [...new Set(former.map(portOf))].filter((port) => port !== portOf(url) && port !== listen.port),
  };
}

export function portOf({ port, protocol }: URL): number {
  return Number(port || (protocol === "https:" ? 443 : 80));
}

function formerUrls(flags: TransportFlags, tls: Transport["tls"], acmeUrl: URL | undefined): URL[] {
  const urls = (flags.formerUrl ?? []).map((text) => publicUrl(text, "--former-url"));
  if (urls.some(({ protocol }) => protocol !== "https:" || tls !== "own")) {
    throw usage(
      "--former-url is for the hub's own certificate.",
      "Give an https:// address, and no other certificate.",
    );
  }
  if (!urls.some(({ origin }) => origin === acmeUrl?.origin)) return urls;
  throw usage(
    `${acmeUrl?.origin} cannot have both a public certificate and the one that nodes have pinned there.`,
    "Give --public-url another port or name.",
  );
}

function acmeSettings(flags: TransportFlags, url: URL, host: string): AcmeSettings {
  const { acmeDirectory: directory = LETS_ENCRYPT, acmeEmail: email, acmeHttpPort } = flags;
  if (isIP(unbracketed(url.hostname))) throw usage("ACME needs a name.", "Give --public-url https://hub.example.com.");
  if (!directory.startsWith("https://") || !URL.canParse(directory)) {
    throw usage("--acme-directory is not an https:// URL.", `Write it like ${LETS_ENCRYPT}.`);
  }
  const port = acmeHttpPort === undefined ? 80 : listenUrl(`:${acmeHttpPort}`).port;
  const isOn443 = portOf(url) === 443 && acmeHttpPort === undefined;
  return { directory, email, name: url.hostname.replace(/\.$/, ""), http: isOn443 ? undefined : { host, port } };
}

function listenUrl(text: string): { url: URL; port: number } {
  const [, host, port] = /^(\[[\da-f:.]+\]|[\w.-]*):(\d{1,5})$/i.exec(text.trim()) ?? [];
  const address = `http://${host || "0.0.0.0"}`;
  if (Number(port) >= 1 && Number(port) <= 65_535 && URL.canParse(address))
    return { url: new URL(address), port: Number(port) };
  throw usage(`${JSON.stringify(text)} is not an address to listen on.`, "Write it like 0.0.0.0:8770 or [::]:8770.");
}

export function publicUrl(text: string, flag = "--public-url"): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password && !/[?#]/.test(text)) return url;
  throw usage(`${flag} is not a plain URL.`, "Write it like https://hub.example.com:8770.");
}

function unbracketed(host: string): string {
  return host.replace(/^\[|\]$/g, "");
}

export interface Certificates {
  readonly tls?: { readonly cert: string; readonly key: string };
  /** What nodes pin. */
  readonly ca: string | undefined;
}

/** The operator's files, checked now, so that a mistake shows here and not on every node. */
export async function givenCertificates(flags: TransportFlags, { publicUrl }: Transport): Promise<Certificates> {
  const ca = await readCa(systemDisk, flags.tlsCa);
  if (!flags.tlsCert || !flags.tlsKey) return { ca };
  const tls = { cert: await readPem(flags.tlsCert), key: await readPem(flags.tlsKey) };
  let leaf: X509Certificate;
  try {
    createSecureContext(tls);
    leaf = new X509Certificate(tls.cert);
  } catch (error) {
    throw invalid(
      `${flags.tlsCert} and ${flags.tlsKey} are not a certificate and its key (${messageOf(error)}).`,
      "Give both in PEM, the key with no passphrase.",
    );
  }
  const host = unbracketed(new URL(publicUrl).hostname);
  if (!(isIP(host) ? leaf.checkIP(host) : leaf.checkHost(host))) {
    throw invalid(
      `${flags.tlsCert} is for ${leaf.subjectAltName ?? leaf.subject}, not ${host}.`,
      "Give --public-url one of its names.",
    );
  }
  if (Date.parse(leaf.validTo) < Date.now())
    throw invalid(`${flags.tlsCert} expired on ${leaf.validTo}.`, "Renew it, or correct this host's clock.");
  return { tls, ca: ca ?? (leaf.verify(leaf.publicKey) ? leaf.toString() : undefined) };
}

async function readPem(path: string): Promise<string> {
  const content = await systemDisk.read(path);
  if (content) return decodeText(content);
  throw invalid(`${path} does not exist.`, "Check --tls-cert and --tls-key.");
}

function invalid(fact: string, remedy: string): Failure {
  return new Failure("CONFIG_INVALID", fact, { remedy });
}
