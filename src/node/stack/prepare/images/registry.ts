import { clipped } from "../../../../core/text.ts";
import type { RegistryLogin } from "../../../../platform/engine/engine.ts";
import { loginKey } from "../../../../platform/engine/registry-auth.ts";
import type { Stack } from "../../stack.ts";
import { fullName, registryOf } from "./names.ts";
import type { Logins } from "./registry-login.ts";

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
