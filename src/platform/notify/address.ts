import { attempt } from "../../core/attempt.ts";
import type { ChannelType } from "../../protocol/notify.ts";

/** A channel's URL, read. Any part of it may be a credential, the host's name too. */
export interface Address {
  readonly type: ChannelType;
  /** With no user or password. */
  readonly url: URL;
  readonly login: { readonly user: string; readonly pass: string } | undefined;
}

const SERVICE_HOSTS: readonly (readonly [RegExp, ChannelType])[] = [
  [/^hooks\.slack(-gov)?\.com$/, "slack"],
  [/^(\w+\.)?discord(app)?\.com$/, "discord"],
  [/^ntfy\.sh$/, "ntfy"],
  [/^api\.telegram\.org$/, "telegram"],
];
const SERVICE_PREFIX = /^(slack|discord|ntfy|telegram)(?:\+(https?))?:/i;
const MAIL_ADDRESS = /^[^\s\p{Cc}@<>,;:"()\\]+@[\p{L}\d.-]+$/u;

/** Gives a sentence on what is wrong, if anything is. It never quotes the URL. */
export function readAddress(text: string): Address | string {
  const [, named, scheme = "https"] = SERVICE_PREFIX.exec(text.trim()) ?? [];
  const plain = text.trim().replace(SERVICE_PREFIX, `${scheme}:`);
  const url = /^(https?|smtps?):\/\/[^\s/]\S*$/i.test(plain) ? attempt(() => new URL(plain)) : undefined;
  if (!url?.hostname)
    return "A channel's URL has no spaces, and starts with https://, slack+https://, discord+https://, ntfy+https://, telegram+https://, smtp:// or smtps://.";
  const login = attempt(() => ({ user: decodeURIComponent(url.username), pass: decodeURIComponent(url.password) }));
  if (!login || url.hash) return "In a channel's URL, write `%` as `%25` and `#` as `%23`.";
  url.username = "";
  url.password = "";
  const byHost = SERVICE_HOSTS.find(([host]) => host.test(url.hostname))?.[1] ?? "webhook";
  const type = url.protocol.startsWith("smtp") ? "mail" : ((named?.toLowerCase() as ChannelType | undefined) ?? byHost);
  return faultIn(type, url) ?? { type, url, login: login.user || login.pass ? login : undefined };
}

function faultIn(type: ChannelType, url: URL): string | undefined {
  if (type === "ntfy" && !/\/[\w-]{1,64}$/.test(url.pathname))
    return "An ntfy URL ends with its topic, like https://ntfy.sh/TOPIC.";
  if (type === "telegram" && !(/\/bot[^/]+(\/sendMessage)?$/.test(url.pathname) && url.searchParams.get("chat_id")))
    return "Write a Telegram URL like https://api.telegram.org/botTOKEN/sendMessage?chat_id=CHAT.";
  if (type !== "mail") return undefined;
  const { from, to } = mailAddresses(url);
  if ([from, ...to].every((address) => MAIL_ADDRESS.test(address)) && to.length > 0) return undefined;
  return "Write a mail URL like smtp://USER:PASSWORD@HOST:587?from=tugd@example.com&to=ops@example.com.";
}

export function mailAddresses({ search }: URL): { from: string; to: string[] } {
  // In a query `+` means a space, but here it is part of an address such as ops+tugd@example.com.
  const query = new URLSearchParams(search.replaceAll("+", "%2B"));
  return { from: query.get("from") ?? "", to: query.getAll("to").flatMap((list) => list.split(",")) };
}
