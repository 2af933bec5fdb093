import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { attempt } from "../../core/attempt.ts";
import { runProcess } from "../run-process.ts";
import type { RegistryLogin } from "./engine.ts";

const DOCKER_HUB = /^(index\.|registry-1\.)?docker\.io$/;
const DOCKER_HUB_KEY = "https://index.docker.io/v1/";
const HELPER_TIMEOUT_MS = 10_000;
/** The user name by which a credential helper says that its secret is a token. */
const TOKEN_USER = "<token>";

export interface DockerConfig {
  auths?: Record<string, { auth?: string; identitytoken?: string; registrytoken?: string } | null>;
  credsStore?: string;
  credHelpers?: Record<string, string>;
  cliPluginsExtraDirs?: string[];
}

/** The name under which Docker keeps the login for a registry, given as a host or a URL. */
export function loginKey(registry: string): string {
  const host = registry.replace(/^https?:\/\//, "").replace(/\/.*/, "");
  return DOCKER_HUB.test(host) ? DOCKER_HUB_KEY : host;
}

/** Docker itself goes on without a config that it cannot read. */
export function parseDockerConfig(bytes: Buffer | undefined): DockerConfig {
  return { ...attempt(() => JSON.parse(String(bytes))) };
}

/** What `docker login` left on this host for a registry: in `config.json`, or with the credential helper that it names. */
export async function hostLogin(
  folder: string,
  registry: string,
  env: Readonly<Record<string, string>>,
): Promise<RegistryLogin | undefined> {
  const config = parseDockerConfig(await readFile(join(folder, "config.json")).catch(() => undefined));
  const key = loginKey(registry);
  const helper = config.credHelpers?.[key] ?? config.credsStore;
  if (helper) return askHelper(helper, key, env);
  const entry = config.auths?.[key] ?? Object.entries(config.auths ?? {}).find(([at]) => loginKey(at) === key)?.[1];
  if (!entry) return undefined;
  const [username, ...password] = Buffer.from(String(entry.auth ?? ""), "base64")
    .toString()
    .split(":");
  const { identitytoken, registrytoken } = entry;
  return { username, password: password.join(":"), identitytoken, registrytoken };
}

async function askHelper(
  helper: string,
  key: string,
  env: Readonly<Record<string, string>>,
): Promise<RegistryLogin | undefined> {
  const argv = [`docker-credential-${helper}`, "get"];
  const { ok, stdout } = await runProcess({ argv, env, input: key, timeoutMs: HELPER_TIMEOUT_MS });
  const { Username, Secret }: { Username?: string; Secret?: string } = { ...attempt(() => JSON.parse(stdout)) };
  if (!ok || !Secret) return undefined;
  return Username === TOKEN_USER ? { identitytoken: Secret } : { username: Username, password: Secret };
}
