// Secrets for a deploy without a hub: from a file, or from a vault with the user's own token.
import { isLosslessNumber, parse } from "lossless-json";
import { decodeText, isDecodable } from "../../core/decode.ts";
import { Failure, messageOf } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import type { Http } from "../../platform/http/http.ts";
import { readSecrets } from "../../platform/vault/kv.ts";
import { configuredVault, vaultAt } from "../../platform/vault/vault.ts";
import type { Node } from "../stack/node.ts";
import type { SecretSource } from "../stack/spec.ts";

const SHAPE = 'Write it as a JSON object of variable to value, such as {"DB_PASSWORD": "…"}.';

export interface SecretsFile {
  readonly names: readonly string[];
  secretOf(name: string): Secret;
}

export async function fileSecrets({ disk }: Pick<Node, "disk">, path: string): Promise<SecretSource> {
  const { secretOf } = await readSecretsFile(disk, path);
  return { read: async (entries) => new Map(entries.map((entry) => [entry.var, secretOf(entry.var)])) };
}

/** A JSON object of variable to value. Numbers stay as they were written. */
export async function readSecretsFile(disk: Node["disk"], path: string): Promise<SecretsFile> {
  const bytes = await disk.read(path);
  if (!bytes) throw new Failure("INPUT_INVALID", `The secrets file ${path} does not exist.`, { remedy: SHAPE });
  if (!isDecodable(bytes)) throw new Failure("INPUT_INVALID", `${path} is not UTF-8.`, { remedy: "Save it as UTF-8." });
  const values = parseValues(decodeText(bytes), path);
  const secretOf = (name: string): Secret => {
    const value = Object.hasOwn(values, name) ? values[name] : undefined;
    if (typeof value === "string" || typeof value === "boolean" || isLosslessNumber(value))
      return new Secret(String(value));
    const fact = value === undefined ? `${path} has no ${name}.` : `${name} in ${path} is not a scalar.`;
    throw new Failure("SECRET_MISSING", fact, { remedy: "Give it there as a string." });
  };
  return { names: Object.keys(values), secretOf };
}

function parseValues(text: string, path: string): Record<string, unknown> {
  let parsed: unknown;
  try {
    parsed = parse(text);
  } catch (error) {
    // The parser's own message quotes the text, so only its position is passed on.
    const position = /at position (\d+)$/.exec(messageOf(error))?.[1];
    const line = position ? `, line ${text.slice(0, Number(position)).split("\n").length}` : "";
    const fault = /^Duplicate key/.test(messageOf(error)) ? "a variable is given twice" : "not valid JSON";
    throw new Failure("INPUT_INVALID", `${path}${line}: ${fault}.`, { remedy: SHAPE });
  }
  if (typeof parsed === "object" && parsed !== null && !Array.isArray(parsed) && !isLosslessNumber(parsed))
    return parsed as Record<string, unknown>;
  throw new Failure("INPUT_INVALID", `${path} is not a JSON object.`, { remedy: SHAPE });
}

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
