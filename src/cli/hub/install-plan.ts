// Decides the arguments of the hub's service, from what `hub install` is given and what it ran with before.
import { isIP } from "node:net";
import { Command, type Option } from "commander";
import { usage } from "../usage.ts";
import { addTransportFlags, planTransport, portOf, publicUrl, type TransportFlags } from "./transport-flags.ts";

export type InstallFlags = Partial<TransportFlags>;

export interface Service {
  readonly flags: TransportFlags;
  /** Arguments of `hub serve` that are not about its transport. They stay as they were. */
  readonly others: readonly string[];
}

const ARGS_LINE = /^[ \t]*TUGD_HUB_ARGS[ \t]*=((?:.*\\\r?\n)*.*)\n?/gm;
const PRIVATE_NAME =
  /^[^.]+$|\.(local|localhost|localdomain|internal|intranet|lan|home|corp|private|test|example|invalid|arpa)$/;
/** Each of these says whose certificate is served. */
const MODES = ["acme", "acmeDirectory", "tlsCert", "behindProxy", "insecureHttp"] as const;

function transportCommand(): Command {
  const command = new Command().allowUnknownOption().exitOverride();
  addTransportFlags(command);
  return command;
}

/** As systemd reads /etc/default/tugd-hub: the last assignment counts. */
export function serviceIn(settings: string): Service | undefined {
  const value = [...settings.matchAll(ARGS_LINE)].at(-1)?.[1];
  const text = value?.replace(/\\\r?\n/g, "").trim();
  if (!text) return undefined;
  const words = text.replace(/^(["'])(.*)\1$/, "$2").match(/(?:[^\s"']|"[^"]*"|'[^']*')+/g) ?? [];
  const command = transportCommand();
  const { operands, unknown } = command.parseOptions(words);
  return { flags: command.opts(), others: [...operands, ...unknown] };
}

export function settingsWith(settings: string, { flags, others }: Service): string {
  const words = transportCommand().options.flatMap((option: Option) => {
    const value = flags[option.attributeName() as keyof TransportFlags];
    return [value || []].flat().flatMap((one) => (one === true ? [option.long] : [option.long, plainWord(one)]));
  });
  const rest = settings.replace(ARGS_LINE, "").replace(/([^\n])$/, "$1\n");
  return `${rest}TUGD_HUB_ARGS=${[...words, ...others].join(" ")}\n`;
}

function plainWord(value: string): string {
  if (!/[\s"'\\]/.test(value)) return value;
  throw usage(`${JSON.stringify(value)} has a space, a quote or a backslash.`, "Use a path or name without them.");
}

export function isPublicName(host: string): boolean {
  return !isIP(host.replace(/^\[|\]$/g, "")) && !PRIVATE_NAME.test(host.replace(/\.$/, ""));
}

/** What to try. There is a fallback when ACME was tugd's idea and not the operator's. */
export type Services = readonly [first: Service, fallback?: Service];

export function planService(given: InstallFlags, before: Service | undefined): Services {
  const address = given.publicUrl ?? before?.flags.publicUrl;
  if (!address) throw usage("The hub needs to know its address.", "Give --public-url https://hub.example.com.");
  const url = publicUrl(address);
  const was = before && planTransport(before.flags);
  const isSameAddress = was !== undefined && new URL(was.publicUrl).origin === url.origin;
  const hasMode = (flags: InstallFlags): boolean => MODES.some((name) => flags[name] !== undefined);
  const kept: InstallFlags = hasMode(given) ? {} : (before?.flags ?? {});
  const chosen = { ...kept, ...given };

  const isOwn = !chosen.tlsCert && !chosen.behindProxy && !chosen.insecureHttp;
  const pinned = was?.tls === "own" && !was.acme && !isSameAddress ? [was.publicUrl] : [];
  const former = [...new Set([...(was?.formerUrls ?? []), ...pinned])];
  const plain = {
    ...chosen,
    publicUrl: address,
    listen: given.listen ?? listenFor(url, chosen, isSameAddress, before),
  };
  const service = (acme: boolean): Service => {
    const formerUrl = given.formerUrl ?? former.filter((one) => acme || new URL(one).origin !== url.origin);
    const acmeFlags = acme
      ? { acme }
      : { acme, acmeDirectory: undefined, acmeEmail: undefined, acmeHttpPort: undefined };
    const flags = { ...plain, ...acmeFlags, formerUrl: isOwn ? formerUrl : given.formerUrl };
    planTransport(flags);
    return { flags, others: before?.others ?? [] };
  };
  if (given.acme === false) return [service(false)];
  if (chosen.acme || chosen.acmeDirectory) return [service(true)];
  const isPinnedHere = isSameAddress || former.some((one) => new URL(one).origin === url.origin);
  const mayBePublic = isOwn && url.protocol === "https:" && isPublicName(url.hostname) && !isPinnedHere;
  return mayBePublic ? [service(true), service(false)] : [service(false)];
}

function listenFor(url: URL, flags: InstallFlags, isSameAddress: boolean, before: Service | undefined): string {
  const isSameKind = Boolean(flags.behindProxy) === Boolean(before?.flags.behindProxy);
  if (before && isSameKind && (isSameAddress || flags.behindProxy)) return before.flags.listen;
  if (flags.behindProxy) return "127.0.0.1:8770";
  const isLocal = url.protocol === "http:" && /^(localhost|127\.0\.0\.1)$/.test(url.hostname);
  return `${isLocal ? "127.0.0.1" : url.hostname.startsWith("[") ? "[::]" : "0.0.0.0"}:${portOf(url)}`;
}
