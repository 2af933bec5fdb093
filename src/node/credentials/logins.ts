import { Failure, isFailure } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import type { Server } from "../../platform/http/http.ts";
import { type Issued, type Login, logIn, lookUp, validityOf } from "../../platform/vault/tokens.ts";
import type { Vault } from "../../platform/vault/vault.ts";
import type { Lease } from "../../protocol/credentials.ts";
import type { Node } from "../stack/node.ts";
import type { CredentialFiles } from "./files.ts";
import type { Issuer } from "./issuer.ts";
import { createNodeKey, loadNodeKey } from "./node-key.ts";
import { type Holds, holdFor, LEASE_SPACING_MS } from "./timing.ts";

/** What the work on a node's credentials needs. */
export interface Parts {
  readonly node: Node;
  readonly envId: string;
  readonly files: CredentialFiles;
  readonly holds: Holds;
  /** The route to the hub. */
  readonly server: Server;
  readonly vault: Vault;
  readonly issuer: Issuer;
  readonly inFlight: InFlight;
}

export function logInWithGrant(parts: Parts, grant: Secret, signal?: AbortSignal): Promise<Secret> {
  const { mount, role } = parts.node.config.vault;
  return adoptAsGrant(parts, { mount, role, jwt: grant }, signal);
}

async function adoptAsGrant(parts: Parts, login: Login, signal?: AbortSignal): Promise<Secret> {
  const { node, files } = parts;
  const key = (await loadNodeKey(node)) ?? (await createNodeKey(node));
  const token = await adopt(parts, { ...login, headers: key.proofFor(login.jwt) }, false, signal);
  // This token reads no secrets, so the next lease may be taken at once.
  await files.update(({ holds }) => ({ served: [], holds: { ...holds, spacing: undefined } }));
  return token;
}

/** Takes a lease from the hub and trades it for the node's new token. */
export async function logInWithLease(parts: Parts, ask: () => Promise<Lease>, signal?: AbortSignal): Promise<Secret> {
  const { node, files, holds } = parts;
  // Leases are rationed, so first check that the disk takes a write and that the vault has not asked for a pause.
  await holds.honouring("vault", () => files.update(() => ({ lease: undefined })));
  const lease = await holds.honouring("hub", ask);
  const spacing = holdFor(LEASE_SPACING_MS, node.clock.now());
  await files.update((notes) => ({ lease, served: [], holds: { ...notes.holds, spacing } }));
  return redeem(parts, lease, signal);
}

/** Finishes a lease that a crash or an outage left untraded. `undefined` when there is none worth waiting for. */
export async function resumeLease(parts: Parts, signal?: AbortSignal): Promise<Secret | undefined> {
  const { lease } = await parts.files.notes();
  if (!lease || (await parts.holds.leftMs("spacing")) === 0) return undefined;
  return redeem(parts, lease, signal);
}

async function redeem(parts: Parts, lease: Lease, signal?: AbortSignal): Promise<Secret> {
  const { node, holds } = parts;
  const jwt = new Secret(lease.login_jwt);
  node.redactor.add(jwt);
  const login = { mount: lease.mount ?? node.config.vault.mount, role: lease.role ?? undefined, jwt };
  try {
    if (lease.reads_secrets === false) return await adoptAsGrant(parts, login, signal);
    return await adopt(parts, login, true, signal);
  } catch (error) {
    if (!isFailure(error, "AGENT_UNAUTHENTICATED")) throw error;
    const receivedMs = node.clock.now() + (await holds.leftMs("spacing")) - LEASE_SPACING_MS;
    if (validityOf(jwt).untilMs < receivedMs) {
      throw new Failure(
        "CLOCK_WRONG",
        `The hub's lease had expired when it came: its clock is behind. ${error.message}`,
        {
          remedy: "Set the hub's clock (`timedatectl set-ntp true`).",
        },
      );
    }
    throw new Failure("VAULT_UNAVAILABLE", error.message, {
      remedy: "The vault does not accept the hub's lease. If that lasts, run `tugd hub vault-setup` again.",
    });
  }
}

async function adopt(parts: Parts, login: Login, leased: boolean, signal?: AbortSignal): Promise<Secret> {
  const { node, files, vault, inFlight } = parts;
  const seenAt = node.clock.now();
  const issued = await logIn(vault, login, seenAt, signal);
  const { token, ttlS } = issued;
  node.redactor.add(token);
  const old = await files.token();
  const isNew = old?.reveal() !== token.reveal();
  try {
    await checkEnvironment(parts, issued, leased, signal);
    await files.storeToken(token, { leased, full_ttl_s: ttlS, ttl_s: ttlS, seen_at: seenAt });
  } catch (error) {
    if (isFailure(error, "AGENT_ENV_MISMATCH") && isNew) inFlight.retire(token);
    throw error;
  }
  if (old && isNew) inFlight.retire(old);
  return token;
}

async function checkEnvironment(parts: Parts, issued: Issued, leased: boolean, signal?: AbortSignal): Promise<void> {
  // A lease is asked for with a token that was checked, so it need not name the environment again.
  const unnamed = async (): Promise<unknown> =>
    leased ? parts.envId : (await lookUp(parts.vault, issued.token, signal))?.meta?.env_id;
  const envId = issued.meta.env_id ?? (await unnamed());
  if (envId === parts.envId) return;
  const whose = envId === undefined ? "names no environment" : `is for the environment ${JSON.stringify(envId)}`;
  throw new Failure("AGENT_ENV_MISMATCH", `The vault's token ${whose}, but this node's is "${parts.envId}".`, {
    remedy: "Correct `env_id` in the config, or enrol with a grant for this node's environment.",
  });
}

/** Counts the requests that use each token, so that a replaced one is revoked only after the last of them. */
export class InFlight {
  readonly #counts = new Map<string, number>();
  readonly #replaced = new Set<string>();
  readonly #revoking = new Set<Promise<void>>();
  readonly #revoke: (token: Secret) => Promise<void>;

  /** `revoke` must not reject. */
  constructor(revoke: (token: Secret) => Promise<void>) {
    this.#revoke = revoke;
  }

  async using<T>(token: Secret, work: () => Promise<T>): Promise<T> {
    const key = token.reveal();
    this.#counts.set(key, (this.#counts.get(key) ?? 0) + 1);
    try {
      return await work();
    } finally {
      const left = (this.#counts.get(key) ?? 1) - 1;
      if (left > 0) this.#counts.set(key, left);
      else this.#counts.delete(key);
      this.#revokeIfIdle(token);
    }
  }

  retire(token: Secret): void {
    this.#replaced.add(token.reveal());
    this.#revokeIfIdle(token);
  }

  /** Waits for the revocations that have begun, but not for a long poll that delays one. */
  async settled(): Promise<void> {
    await Promise.all(this.#revoking);
  }

  #revokeIfIdle(token: Secret): void {
    if (this.#counts.has(token.reveal()) || !this.#replaced.delete(token.reveal())) return;
    const revoking = this.#revoke(token).finally(() => this.#revoking.delete(revoking));
    this.#revoking.add(revoking);
  }
}
