import { Failure } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import type { Http } from "../../platform/http/http.ts";
import { readSecrets } from "../../platform/vault/kv.ts";
import { configuredVault, vaultAt } from "../../platform/vault/vault.ts";
import type { Node } from "../stack/node.ts";
import type { SecretSource } from "../stack/spec.ts";

/**
 * Secrets read with the variables of Vault's own command line, or `undefined` unless an address and a token are set.
 * They come from the node's environment, else the bundle's, else `default`.
 */
export function vaultSecrets(
  node: Pick<Node, "config" | "disk" | "clock" | "redactor">,
  http: Http,
  env: NodeJS.ProcessEnv,
  bundleEnvId?: string | null,
): SecretSource | undefined {
  const { config, disk, clock, redactor } = node;
  const addr = env.VAULT_ADDR?.trim() || config.vault.addr;
  const token = new Secret(env.VAULT_TOKEN?.trim() ?? "");
  if (!addr || token.reveal() === "") return undefined;
  redactor.add(token);
  const settings = {
    ...config.vault,
    addr,
    namespace: env.VAULT_NAMESPACE || config.vault.namespace,
    ca_file: env.VAULT_CACERT || config.vault.ca_file,
  };
  return {
    async read(entries, _purpose, signal) {
      if (!URL.canParse(addr)) {
        throw new Failure("CONFIG_INVALID", "VAULT_ADDR is not a URL.", {
          remedy: "Write it like https://vault.example.com:8200.",
        });
      }
      const vault = vaultAt(http, clock, await configuredVault(disk, { ...config, vault: settings }, addr));
      const envId = config.env_id ?? bundleEnvId ?? "default";
      const values = await readSecrets({ vault, token, mount: settings.kv_mount, envId, redactor }, entries, signal);
      if (values) return values;
      throw new Failure("UNAUTHENTICATED", "The vault does not accept VAULT_TOKEN: it is expired, revoked or wrong.", {
        remedy: "Log in to the vault again, and set VAULT_TOKEN to the new token.",
      });
    },
  };
}
