import type { Command } from "commander";
import { Failure } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import { openHubStore } from "../../hub/backup/place.ts";
import { openKeyring } from "../../hub/keys/keyring.ts";
import { publicKeyPem } from "../../hub/secrets/credentials/jwts.ts";
import { addressOf } from "../../hub/secrets/outside-link.ts";
import { setUpVault } from "../../hub/secrets/setup.ts";
import { systemClock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { vaultAt } from "../../platform/vault/vault.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import type { VaultTrust } from "../../protocol/secrets.ts";
import { commandLog, print, redactor } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { usage } from "../usage.ts";
import { addPlaceFlags, type PlaceFlags, placeOf } from "./place-flags.ts";
import { addVaultFlags, outsideVault, tokenLife, type VaultFlags } from "./vault-flags.ts";

type SetupFlags = OperatorFlags & VaultFlags & Partial<PlaceFlags> & { readonly replaceKey?: boolean };

export function define(command: Command): void {
  operatorCommand(
    command,
    "VAULT_TOKEN=… tugd hub vault-setup",
    "VAULT_ADDR=https://vault:8200 VAULT_TOKEN=… tugd hub vault-setup --data-dir /var/lib/tugd-hub",
  )
    .option("--replace-key", "take over a JWT mount that trusts another signer")
    .action(run);
  addVaultFlags(addPlaceFlags(command, "read the hub's key from this data folder, with no hub running"));
}

async function run(flags: SetupFlags): Promise<void> {
  const { env } = process;
  const token = new Secret(env.VAULT_TOKEN?.trim() ?? "");
  redactor.add(token);
  if (!/^[!-~]+$/.test(token.reveal())) {
    throw usage(
      "VAULT_TOKEN does not hold a token.",
      "Set it to one that may manage the vault's mounts, roles and policies. tugd does not keep it.",
    );
  }
  const { ttlS, maxTtlS } = tokenLife(flags);
  const trust = await trustOf(flags);
  if (trust.obstacles?.length) {
    throw new Failure("CONFLICT", `Nodes would lose secrets that they need. ${trust.obstacles.slice(0, 5).join(" ")}`, {
      remedy:
        "Nothing was changed. Keep several values in one secret, or rename such paths; publish; and run this again.",
    });
  }
  const addr = flags.vaultAddr ?? trust.vault?.addr ?? env.VAULT_ADDR;
  if (!addr) throw usage("No vault is named.", "Give --vault-addr, or set VAULT_ADDR.");
  const named = {
    ...flags,
    vaultMount: flags.vaultMount ?? trust.vault?.mount,
    vaultKvMount: flags.vaultKvMount ?? trust.vault?.kv_mount,
    vaultNamespace: flags.vaultNamespace ?? trust.vault?.namespace ?? env.VAULT_NAMESPACE,
    vaultCa: flags.vaultCa ?? env.VAULT_CACERT,
  };
  const outside = await outsideVault(named, addr);
  const { mount, kvMount } = outside;
  const plan = {
    publicKey: trust.public_key,
    mount,
    kvMount,
    tokenTtlS: ttlS,
    tokenMaxTtlS: maxTtlS,
    replaceKey: flags.replaceKey ?? false,
  };
  const http = undiciHttp();
  const vault = vaultAt(http, systemClock, addressOf(outside, flags.insecureHttp));
  const written = await setUpVault(vault, token, plan).finally(() => http.close());
  // Being asked makes a running hub look at the vault again, and stop warning of the earlier set-up.
  if (trust.vault) await trustOf(flags);
  const next = trust.vault
    ? []
    : [`Now run \`tugd hub serve\` with --vault-addr ${outside.addr} and the same --vault-… flags.`];
  const lines = [`${outside.addr} trusts this hub:`, ...written.map((line) => `  ${line}`), ...next];
  print(flags, { addr: outside.addr, mount, kv_mount: kvMount, written }, lines.join("\n"));
}

async function trustOf(flags: SetupFlags): Promise<VaultTrust> {
  if (flags.dataDir === undefined) return withHub(flags, (hub) => hub.call(hubApi.vaultTrust));
  const place = placeOf({ ...flags, dataDir: flags.dataDir });
  await systemDisk.makeFolder(place.dataDir);
  const store = await openHubStore(place, systemClock, commandLog());
  const keyring = await openKeyring(store, place, commandLog()).finally(() => store.close());
  return { public_key: publicKeyPem(keyring.signing), vault: null };
}
