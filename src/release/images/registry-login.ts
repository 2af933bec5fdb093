import { join } from "node:path";
import { SECRET_REFERENCE } from "../../bundle/manifest.ts";
import type { Stack } from "../stack.ts";
import type { Draft } from "../stage/draft.ts";

const DOCKER_HUB = /^(index\.|registry-1\.)?docker\.io$/;
const DOCKER_HUB_KEY = "https://index.docker.io/v1/";

interface DockerConfig {
  auths?: Record<string, unknown>;
  credHelpers?: Record<string, string>;
  cliPluginsExtraDirs?: string[];
}

/**
 * A Docker config folder in staging: the host's own settings, with the manifest's registry credentials on top.
 * `undefined` when the manifest names none. The host's folder is never written.
 */
export async function registryLogin({ node, paths }: Stack, { bundle, secrets }: Draft): Promise<string | undefined> {
  const registries = Object.entries(bundle.manifest.registries);
  if (registries.length === 0) return undefined;
  const hostFolder = node.compose.dockerConfig;
  const config = parseConfig(await node.disk.read(join(hostFolder, "config.json")));
  const filled = (text: string): string => secrets.get(SECRET_REFERENCE.exec(text)?.[1] ?? "")?.reveal() ?? text;
  for (const [host, { username, password }] of registries) {
    const key = DOCKER_HUB.test(host) ? DOCKER_HUB_KEY : host;
    config.auths = {
      ...config.auths,
      [key]: { auth: Buffer.from(`${filled(username)}:${filled(password)}`).toString("base64") },
    };
    // An empty helper keeps the host's credential store from answering for this registry.
    if ("credsStore" in config || config.credHelpers) config.credHelpers = { ...config.credHelpers, [key]: "" };
  }
  config.cliPluginsExtraDirs = [...(config.cliPluginsExtraDirs ?? []), join(hostFolder, "cli-plugins")];
  const folder = join(paths.staging, "docker");
  await node.disk.makeFolder(folder);
  await node.disk.write(join(folder, "config.json"), JSON.stringify({ ...config, currentContext: undefined }));
  return folder;
}

function parseConfig(bytes: Buffer | undefined): DockerConfig {
  try {
    return { ...JSON.parse(String(bytes)) };
  } catch {
    // Docker itself goes on without a config that it cannot read.
    return {};
  }
}
