import { X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { hostname } from "node:os";
import { createSecureContext } from "node:tls";
import { type Command, Option } from "commander";
import { decodeText } from "../../core/decode.ts";
import { Failure, messageOf } from "../../core/failure.ts";
import { systemDisk } from "../../platform/disk.ts";
import { isLoopback, readCa } from "../../platform/http/http.ts";
import { usage } from "../usage.ts";

export interface TransportFlags {
  readonly listen: string;
  readonly publicUrl?: string | undefined;
  readonly tlsCert?: string | undefined;
  readonly tlsKey?: string | undefined;
  readonly tlsCa?: string | undefined;
  readonly behindProxy?: boolean | undefined;
  readonly insecureHttp?: boolean | undefined;
}

export interface Transport {
  readonly host: string;
  readonly port: number;
  readonly publicUrl: string;
  /** Whose certificate the hub serves. */
  readonly tls: "none" | "given" | "own";
  /** The names that the hub's own certificate is for. */
  readonly names: readonly string[];
}

export function addTransportFlags(command: Command): void {
  const options = [
    new Option("--listen <host:port>", "the address to listen on").default("127.0.0.1:8770"),
    new Option("--public-url <url>", "where nodes reach the hub (default: from --listen)"),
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
  const plain = flags.behindProxy || flags.insecureHttp || isLoopback(listen.url);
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
  if (flags.tlsCa && (tls === "own" || url.protocol === "http:"))
    throw usage("--tls-ca has no certificate to vouch for.", "Give it with --tls-cert or --behind-proxy.");
  const names = new Set(
    [url.hostname, ...(everywhere ? ["localhost", "127.0.0.1"] : [listen.url.hostname])].map(unbracketed),
  );
  return {
    host: unbracketed(listen.url.hostname),
    port: listen.port,
    publicUrl: url.href.replace(/\/+$/, ""),
    tls,
    names: [...names],
  };
}

function listenUrl(text: string): { url: URL; port: number } {
  const [, host, port] = /^(\[[\da-f:.]+\]|[\w.-]*):(\d{1,5})$/i.exec(text.trim()) ?? [];
  const address = `http://${host || "0.0.0.0"}`;
  if (Number(port) >= 1 && Number(port) <= 65_535 && URL.canParse(address))
    return { url: new URL(address), port: Number(port) };
  throw usage(`${JSON.stringify(text)} is not an address to listen on.`, "Write it like 0.0.0.0:8770 or [::]:8770.");
}

function publicUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password && !/[?#]/.test(text)) return url;
  throw usage("--public-url is not a plain URL.", "Write it like https://hub.example.com:8770.");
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
