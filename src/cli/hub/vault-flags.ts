import { resolve } from "node:path";
import { type Command, Option } from "commander";
import { parseDurationMs } from "../../core/duration.ts";
import {
  DEFAULT_KV_MOUNT,
  DEFAULT_MOUNT,
  DEFAULT_TOKEN_LIFE,
  MAX_TOKEN_LIFE_S,
  type OutsideVault,
  type TokenLife,
  type VaultSettings,
} from "../../hub/secrets/settings.ts";
import { systemDisk } from "../../platform/disk.ts";
import { isLoopback, readCa } from "../../platform/http/http.ts";
import { repeatable } from "../command.ts";
import { usage } from "../usage.ts";

export interface VaultFlags {
  readonly vaultAddr?: string | undefined;
  readonly vaultMount?: string | undefined;
  readonly vaultKvMount?: string | undefined;
  readonly vaultNamespace?: string | undefined;
  readonly vaultCa?: string | undefined;
  readonly vaultClusterAddr?: readonly string[];
  readonly tokenTtl?: string;
  readonly tokenMaxTtl?: string;
  readonly masterKeyFile?: string;
  readonly insecureHttp?: boolean | undefined;
}

export function masterKeyOption(): Option {
  return new Option("--master-key-file <file>", "encrypts the hub's keys (default: master.key in the data folder)").env(
    "TUGD_MASTER_KEY_FILE",
  );
}

export function addVaultFlags(command: Command): Command {
  const options = [
    new Option("--vault-addr <url>", "a real OpenBao or Vault, in place of the built-in store"),
    new Option("--vault-mount <path>", `its JWT auth mount (default: ${DEFAULT_MOUNT})`),
    new Option("--vault-kv-mount <path>", `its KV version 2 mount (default: ${DEFAULT_KV_MOUNT})`),
    new Option("--vault-namespace <name>", "its namespace"),
    new Option("--vault-ca <file>", "the certificate to trust for it"),
    new Option("--vault-cluster-addr <url>", "an address to which its standby may redirect; repeatable").argParser(
      repeatable,
    ),
    new Option("--token-ttl <duration>", "how long a node's token lives unrenewed (default: 1h)"),
    new Option("--token-max-ttl <duration>", "how long it can be renewed for (default: 24h)"),
    masterKeyOption(),
  ];
  for (const option of options) command.addOption(option.helpGroup("Secrets:"));
  return command;
}

export async function vaultSettings(flags: VaultFlags): Promise<VaultSettings> {
  const masterKeyFile = flags.masterKeyFile ? resolve(flags.masterKeyFile) : undefined;
  if (flags.vaultAddr !== undefined) {
    if (flags.tokenTtl || flags.tokenMaxTtl) {
      throw usage("An outside vault decides how long its tokens live.", "Give those flags to `tugd hub vault-setup`.");
    }
    return { masterKeyFile, outside: await outsideVault(flags, flags.vaultAddr) };
  }
  if (flags.vaultMount ?? flags.vaultKvMount ?? flags.vaultNamespace ?? flags.vaultCa ?? flags.vaultClusterAddr) {
    throw usage("The --vault-… flags describe an outside vault, but none is named.", "Add --vault-addr.");
  }
  return { masterKeyFile, tokenLife: tokenLife(flags) };
}

export async function outsideVault(flags: VaultFlags, addr: string): Promise<OutsideVault> {
  const insecure = flags.insecureHttp ?? false;
  return {
    addr: vaultUrl(addr, insecure),
    mount: mountName(flags.vaultMount ?? DEFAULT_MOUNT),
    kvMount: mountName(flags.vaultKvMount ?? DEFAULT_KV_MOUNT),
    namespace: flags.vaultNamespace || undefined,
    caPem: await readCa(systemDisk, flags.vaultCa || undefined),
    clusterAddrs: (flags.vaultClusterAddr ?? []).map((other) => vaultUrl(other, insecure)),
  };
}

export function tokenLife({ tokenTtl, tokenMaxTtl }: VaultFlags): TokenLife {
  const seconds = (text: string): number => Math.round(parseDurationMs(text) / 1000);
  const givenMaxS = tokenMaxTtl === undefined ? undefined : seconds(tokenMaxTtl);
  const ttlS = tokenTtl === undefined ? Math.min(DEFAULT_TOKEN_LIFE.ttlS, givenMaxS ?? Infinity) : seconds(tokenTtl);
  const maxTtlS = givenMaxS ?? Math.max(DEFAULT_TOKEN_LIFE.maxTtlS, ttlS);
  if (ttlS >= 1 && ttlS <= maxTtlS && maxTtlS <= MAX_TOKEN_LIFE_S) return { ttlS, maxTtlS };
  throw usage("Those are not lives that a token can have.", "Keep 1s <= --token-ttl <= --token-max-ttl <= 32d.");
}

function vaultUrl(text: string, insecureHttp: boolean): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw usage("The vault's address is not a plain URL.", "Write it like https://vault.example.com:8200.");
  }
  if (url.protocol === "https:" || isLoopback(url) || insecureHttp) return url.href.replace(/\/+$/, "");
  throw usage(
    `Plain HTTP to the vault at ${url.origin} is refused.`,
    "Use https://, or --insecure-http on a private overlay.",
  );
}

function mountName(text: string): string {
  const name = text.replace(/^\/+|\/+$/g, "");
  // It becomes part of policies, where `*`, `+` and braces have meanings.
  if (/^\w[\w.-]*(\/\w[\w.-]*)*$/.test(name)) return name;
  throw usage(`${JSON.stringify(text)} is not a mount's name.`, "Use letters, digits, `.`, `-`, `_` and `/`.");
}
