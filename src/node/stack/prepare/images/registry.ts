import { join } from "node:path";
import { type Manifest, SECRET_REFERENCE } from "../../../../bundle/manifest.ts";
import { hashJson } from "../../../../core/canonical-json.ts";
import { Failure } from "../../../../core/failure.ts";
import type { SecretValues } from "../../../../core/secret.ts";
import { clipped } from "../../../../core/text.ts";
import type { RegistryLogin } from "../../../../platform/engine/engine.ts";
import { loginKey, parseDockerConfig } from "../../../../platform/engine/registry-auth.ts";
import type { Stack } from "../../stack.ts";
import { runCompose } from "../../steps/run-compose.ts";
import { composeText } from "../stage/model-file.ts";
import { fullName, registryOf } from "./names.ts";

/** A registry that hangs holds a deploy up this long. All its images are asked for at once. */
export const REGISTRY_TIMEOUT_MS = 10_000;
const MAX_REASON_LENGTH = 300;

const AWAY =
  /toomanyrequests|rate limit|429 Too Many|connection (refused|reset)|no such host|dial (tcp|udp)|i\/o timeout|TLS handshake|Client\.Timeout|unexpected (HTTP )?status.* 5\d\d/i;
const LOGIN_REFUSED =
  /no basic auth credentials|401 Unauthorized|403 Forbidden|unauthorized: |incorrect username or password|failed to authorize/i;
/** Docker Hub answers "denied" for a repository that does not exist. */
const NO_SUCH_IMAGE =
  /manifest unknown|manifest for .* not found|: not found|name unknown|repository does not exist|no matching manifest|no match for platform|denied: requested access/i;

/** What the words of an engine, Compose or BuildKit say about a registry, if anything. */
export function registryTrouble(words: string): "away" | "login" | "missing" | undefined {
  if (AWAY.test(words)) return "away";
  // The containerd store says "repository does not exist" of a refused login too.
  if (LOGIN_REFUSED.test(words) && !/denied: requested access/.test(words)) return "login";
  return NO_SUCH_IMAGE.test(words) ? "missing" : undefined;
}

export type RegistryAnswer = { readonly digest: string } | { readonly reason: string };
export type AskRegistry = (reference: string, timeoutMs: number) => Promise<RegistryAnswer>;

/** Asks what names mean in their registries, each once, with the login that a pull would use. */
export function registryAsker({ node }: Stack, logins: Logins, signal: AbortSignal): AskRegistry {
  const found = new Map<string, Promise<RegistryLogin | undefined>>();
  const answers = new Map<string, Promise<RegistryAnswer>>();
  const loginFor = (registry: string): Promise<RegistryLogin | undefined> =>
    once(found, registry, async () => logins.get(loginKey(registry)) ?? node.compose.hostLogin(registry));
  return (reference, timeoutMs) =>
    once(answers, fullName(reference), async () => {
      const login = await loginFor(registryOf(reference));
      const answer = await node.engine.registryDigest(fullName(reference), { login, timeoutMs, signal });
      if ("digest" in answer) return answer;
      return { reason: clipped(node.redactor.redact(answer.reason).replace(/\s+/g, " "), MAX_REASON_LENGTH) };
    });
}

function once<T>(known: Map<string, T>, key: string, make: () => T): T {
  const value = known.get(key) ?? make();
  known.set(key, value);
  return value;
}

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

export interface Wanted {
  readonly reference: string;
  readonly platform?: string | undefined;
}

export interface Fetching {
  readonly dockerConfig: string | undefined;
  readonly signal: AbortSignal;
}

/** Pulls without the stack lock, which must not pass on to a credential helper. */
export async function pullImages(stack: Stack, wanted: readonly Wanted[], fetching: Fetching): Promise<void> {
  if (wanted.length === 0) return;
  const { node, paths, log } = stack;
  const names = [...new Set(wanted.map(({ reference }) => reference))].join(", ");
  stack.enter("pulling");
  log.info(`Pulling ${names}.`);
  const services = wanted.map(({ reference, platform }, index) => [
    `image-${index + 1}`,
    { image: reference, platform, pull_policy: "always" },
  ]);
  // A repair can pull while a deploy does.
  const file = join(paths.staging, `pull-${hashJson(names).slice(0, 8)}.json`);
  await node.disk.write(file, composeText({ services: Object.fromEntries(services) }));
  const result = await runCompose(stack, {
    ...fetching,
    args: ["--file", file, "pull"],
    timeoutMs: node.config.pull_timeout_s * 1000,
  });
  if (result.ok) return;
  const fact = `Could not pull ${names}: ${result.reason}.`;
  if (registryTrouble(result.stderr) === "missing") {
    throw new Failure("IMAGE_PENDING", fact, {
      remedy: "It may still be on its way to the registry, so it is tried again.",
    });
  }
  throw registryFailure(fact);
}

export function registryFailure(fact: string): Failure {
  return new Failure("PULL_FAILED", fact, {
    remedy: "What runs was not touched, and it is tried again. Check the registry and its credentials.",
  });
}
