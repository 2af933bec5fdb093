import type { SecretEntry } from "../../bundle/manifest.ts";
import { hashJson } from "../../core/canonical-json.ts";
import { formatAge } from "../../core/duration.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { together } from "../../core/queue.ts";
import type { Secret, SecretValues } from "../../core/secret.ts";
import type { SecretSource } from "../stack/spec.ts";
import type { Parts } from "./logins.ts";
import type { Tokens } from "./tokens.ts";

export interface SecretOptions {
  /** The check-in's `vault.mount`, which overrides the configured KV mount. */
  readonly mount?: string | null | undefined;
  /** The same for every try at one spec, so that a retry takes no lease. */
  readonly deploy?: string | undefined;
}

const MAX_SERVED = 256;

export function leasedSecrets(parts: Parts, tokens: Tokens, options: SecretOptions): SecretSource {
  const { node, envId, vault, inFlight } = parts;
  const mount = options.mount || node.config.vault.kv_mount;
  async function readWith(
    token: Secret,
    entries: readonly SecretEntry[],
    signal: AbortSignal,
  ): Promise<SecretValues | undefined> {
    const { readSecrets } = await import("../../platform/vault/kv.ts");
    // A lease from before a publish has the vault forget the paths that the hub added since.
    let asked: Promise<unknown> | undefined;
    const onForbidden = (): Promise<unknown> => (asked ??= parts.issuer.secretAccess(token, undefined, signal));
    return readSecrets({ vault, token, mount, envId, redactor: node.redactor, onForbidden }, entries, signal);
  }
  const deployOf = (entries: readonly SecretEntry[]): string => hashJson([options.deploy, entries]);
  return {
    async readUnleased(entries, signal) {
      const token = (await parts.holds.leftMs("spacing")) > 0 ? await heldLease(parts) : undefined;
      if (!token) return undefined;
      const reading = inFlight.using(token, () => readWith(token, entries, signal));
      return (await together([reading, noteServed(parts, deployOf(entries))]))[0];
    },
    async read(entries, purpose, signal) {
      if (entries.length === 0) return new Map();
      await leaseFor(parts, tokens, purpose === "apply" ? deployOf(entries) : undefined, signal);
      for (const lastTry of [false, true]) {
        const token = await leasedToken(parts);
        const values = await inFlight.using(token, () => readWith(token, entries, signal));
        if (values) return values;
        if (!lastTry) await replaceDead(parts, tokens, token, signal);
      }
      throw new Failure("VAULT_UNAVAILABLE", "The vault does not accept the token that it has just given.", {
        remedy: "Check that all of its servers are one cluster.",
      });
    },
  };
}

async function heldLease({ files }: Parts): Promise<Secret | undefined> {
  const token = await files.token();
  return token && (await files.factsOf(token))?.leased ? token : undefined;
}

/** A new deploy takes a lease if it may. A retry, or a look for rotated secrets, only if there is no leased token. */
async function leaseFor(parts: Parts, tokens: Tokens, deploy: string | undefined, signal: AbortSignal): Promise<void> {
  const isNew = async (): Promise<boolean> =>
    deploy !== undefined && !(await parts.files.notes()).served.includes(deploy);
  try {
    await tokens.lease(deploy ? "apply" : "renew", async () => !(await heldLease(parts)) || isNew(), signal);
  } catch (error) {
    if (!isFailure(error, "RATE_LIMITED") || !(await heldLease(parts))) throw error;
  }
  if (deploy) await noteServed(parts, deploy);
}

/** From now on this deploy is a retry. */
async function noteServed({ files }: Parts, deploy: string): Promise<void> {
  if ((await files.notes()).served.includes(deploy)) return;
  await files.update(({ served }) => ({ served: [...served, deploy].slice(-MAX_SERVED) }));
}

async function leasedToken(parts: Parts): Promise<Secret> {
  const token = await heldLease(parts);
  if (token) return token;
  throw await tooSoon(parts, "This node's token reads no secrets");
}

async function replaceDead(parts: Parts, tokens: Tokens, dead: Secret, signal: AbortSignal): Promise<void> {
  const stillDead = async (): Promise<boolean> => {
    const held = await heldLease(parts);
    return !held || held.reveal() === dead.reveal();
  };
  await tokens.lease("apply", stillDead, signal);
  if (!(await stillDead())) return;
  await tokens.replaceDead(dead, signal).catch(async (error: unknown) => {
    throw isFailure(error, "AGENT_UNAUTHENTICATED")
      ? await tooSoon(parts, "The vault no longer accepts this node's token")
      : error;
  });
}

async function tooSoon({ holds }: Parts, fact: string): Promise<Failure> {
  const retryAfterMs = await holds.leftMs("spacing");
  return new Failure("RATE_LIMITED", `${fact}, and its next lease is due in ${formatAge(retryAfterMs)}.`, {
    retryAfterMs,
  });
}
