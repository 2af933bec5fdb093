import { join } from "node:path";
import { type Manifest, SECRET_REFERENCE } from "../../../../bundle/manifest.ts";
import type { SecretValues } from "../../../../core/secret.ts";
import type { RegistryLogin } from "../../../../platform/engine/engine.ts";
import { loginKey, parseDockerConfig } from "../../../../platform/engine/registry-auth.ts";
import type { Stack } from "../../stack.ts";

/** The manifest's registry credentials, by the name that Docker keeps each under. */
export type Logins = ReadonlyMap<string, RegistryLogin>;

export function loginsOf({ registries }: Manifest, secrets: SecretValues): Logins {
  const filled = (text: string): string => secrets.get(SECRET_REFERENCE.exec(text)?.[1] ?? "")?.reveal() ?? text;
  return new Map(
    Object.entries(registries).map(([host, { username, password }]) => [
      loginKey(host),
      { username: filled(username), password: filled(password) },
    ]),
  );
}

/**
 * A Docker config folder in staging: the host's own settings, with the manifest's registry credentials on top.
 * `undefined` when the manifest names none. The host's folder is never written.
 */
export async function dockerConfigWith({ node, paths }: Stack, logins: Logins): Promise<string | undefined> {
  if (logins.size === 0) return undefined;
  const hostFolder = node.compose.dockerConfig;
  const config = parseDockerConfig(await node.disk.read(join(hostFolder, "config.json")));
  for (const [key, { username, password }] of logins) {
    config.auths = { ...config.auths, [key]: { auth: Buffer.from(`${username}:${password}`).toString("base64") } };
    // An empty helper keeps the host's credential store from answering for this registry.
    if ("credsStore" in config || config.credHelpers) config.credHelpers = { ...config.credHelpers, [key]: "" };
  }
  config.cliPluginsExtraDirs = [...(config.cliPluginsExtraDirs ?? []), join(hostFolder, "cli-plugins")];
  const folder = join(paths.staging, "docker");
  await node.disk.makeFolder(folder);
  await node.disk.write(join(folder, "config.json"), JSON.stringify({ ...config, currentContext: undefined }));
  return folder;
}
