import { randomUUID } from "node:crypto";
import { stringify } from "lossless-json";
import { Failure, isFailure } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import type { HttpReply, Server } from "../../platform/http/http.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { kvBody } from "../../platform/vault/kv.ts";
import { type Issued, logIn } from "../../platform/vault/tokens.ts";
import {
  mountPart,
  routePart,
  type Vault,
  type VaultAddress,
  type VaultCall,
  vaultAt,
  vaultReason,
} from "../../platform/vault/vault.ts";
import { type Hub, perHub } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import type { NewEvent } from "../store/transaction.ts";
import { type JwtContent, type NodeClaims, PATHS_MARK, ROLES, signJwt } from "./credentials/jwts.ts";
import type { SecretRef, SecretStore } from "./secret-store.ts";
import type { OutsideVault } from "./settings.ts";

/** A hub's line to a real OpenBao or Vault. */
export interface OutsideLink {
  readonly settings: OutsideVault;
  /**
   * For looking up nodes' tokens. It sends no `x-vault-index`, with which a standby would answer itself instead of
   * forwarding.
   */
  readonly vault: Vault;
  /** Calls with the hub's own token, which it gets by signing a JWT: no token of the vault's is ever stored. */
  asHub(call: Omit<VaultCall, "token">): Promise<HttpReply>;
  /** Whether the vault's set-up is one that reads a node's paths from its claims. */
  hasPathClaims(): Promise<boolean>;
  /** Logs in under a node's name, which records `paths` and gives a token with no rights. Gives a refusal's reason. */
  logInFor(node: NodeClaims, paths: Record<string, string>): Promise<string | undefined>;
  close(): Promise<void>;
}

const LOGIN_JWT_TTL_MS = 120_000;
const SET_UP = { remedy: "Run `tugd hub vault-setup`." };

/** `undefined` for a hub that uses its built-in store. */
export const outsideLinkOf = perHub((hub) => {
  const settings = hub.settings.vault?.outside;
  return settings && connect(hub, settings);
});

export function addressOf(settings: OutsideVault, insecureHttp: boolean | undefined): VaultAddress {
  const server: Server = { name: "vault", unreachable: "VAULT_UNAVAILABLE", ca: settings.caPem, insecureHttp };
  return { ...settings, server };
}

function connect(hub: Hub, settings: OutsideVault): OutsideLink {
  const http = undiciHttp();
  const address = addressOf(settings, hub.settings.insecureHttp);
  const vault = vaultAt(http, hub.clock, address);
  let token: Secret | undefined;

  async function logInWith(content: Pick<JwtContent, "role" | "claims" | "more">): Promise<Issued> {
    const nowMs = hub.clock.now();
    const dated = { ...content, jti: randomUUID(), nowMs, ttlMs: LOGIN_JWT_TTL_MS };
    const jwt = new Secret(await signJwt((await keyringOf(hub)).signing, dated));
    return logIn(vault, { mount: settings.mount, role: content.role, jwt }, nowMs);
  }

  async function logInAsHub(): Promise<Issued> {
    try {
      const issued = await logInWith({ role: ROLES.hub, more: { [PATHS_MARK]: "yes" } });
      token = issued.token;
      return issued;
    } catch (error) {
      throw isFailure(error, "AGENT_UNAUTHENTICATED") ? new Failure("VAULT_UNAVAILABLE", error.message, SET_UP) : error;
    }
  }

  return {
    settings,
    vault: vaultAt(http, hub.clock, address),
    async asHub(call) {
      const first = token && (await vault({ ...call, token }));
      const reply = first && first.status !== 403 ? first : await vault({ ...call, token: (await logInAsHub()).token });
      if (reply.status !== 403) return reply;
      throw new Failure("VAULT_UNAVAILABLE", `The vault refused the hub: ${vaultReason(reply)}.`, SET_UP);
    },
    hasPathClaims: async () => PATHS_MARK in (await logInAsHub()).meta,
    logInFor: (claims, more) =>
      logInWith({ role: ROLES.paths, claims, more }).then(
        () => undefined,
        (error: unknown) => (isFailure(error, "AGENT_UNAUTHENTICATED") ? error.message : Promise.reject(error)),
      ),
    close: () => http.close(),
  };
}

/** Has the vault refuse the tokens of ended enrolments. One that it cannot be told of now stays listed. */
export async function disableRetired(hub: Hub, link: OutsideLink): Promise<void> {
  for (const { entity_id, node_id } of await hub.db.selectFrom("retired_entities").selectAll().execute()) {
    const route = `identity/entity/id/${encodeURIComponent(entity_id)}`;
    const reply = await link.asHub({ method: "POST", route, json: { disabled: true } });
    if (reply.status >= 400)
      hub.log.warn(`The vault has no identity for ${node_id} to disable: ${vaultReason(reply)}.`);
    await hub.write([], (tx) => tx.db.deleteFrom("retired_entities").where("entity_id", "=", entity_id).execute());
  }
}

export function outsideSecrets(hub: Hub, { asHub, settings }: OutsideLink): SecretStore {
  const routeOf = (kind: string, path: string): string => `${mountPart(settings.kvMount)}/${kind}/${routePart(path)}`;
  const at = (kind: string, { envId, path }: SecretRef): string => routeOf(kind, `${envId}/${path}`);
  const record = (event: NewEvent): Promise<void> => hub.write([], async (tx) => tx.event(event));

  async function beneath(envId: string, folder: string): Promise<string[]> {
    const reply = await asHub({
      method: "GET",
      route: `${routeOf("metadata", `${envId}/${folder}`.slice(0, -1))}/?list=true`,
    });
    if (reply.status === 404) return [];
    const paths: string[] = [];
    for (const name of (accepted(reply).json as { data: { keys: string[] } }).data.keys) {
      paths.push(...(name.endsWith("/") ? await beneath(envId, folder + name) : [folder + name]));
    }
    return paths;
  }

  const store: SecretStore = {
    paths: (envId) => beneath(envId, ""),
    async read(ref, version) {
      const reply = await asHub({ method: "GET", route: `${at("data", ref)}?version=${version ?? 0}` });
      const { data, metadata } = kvBody(reply.status === 404 ? reply : accepted(reply));
      if (!metadata) return undefined;
      const createdAt = Date.parse(metadata.created_time ?? "") || 0;
      return { version: Number(metadata.version), fields: data ?? undefined, createdAt };
    },
    async write(ref, version, fields, event) {
      // The other keys' numbers stay as they were written.
      const body = stringify({ data: fields, options: { cas: version - 1 } });
      const headers = { "content-type": "application/json" };
      const reply = await asHub({ method: "POST", route: at("data", ref), body, headers });
      if (reply.status === 400 && /check-and-set/.test(vaultReason(reply))) return false;
      accepted(reply);
      await record(event);
      return true;
    },
    async delete(ref, version, event) {
      const reply =
        version === "all"
          ? await asHub({ method: "DELETE", route: at("metadata", ref) })
          : await asHub({ method: "POST", route: at("delete", ref), json: { versions: [version] } });
      accepted(reply);
      await record(event);
    },
    async undelete(ref, version, event) {
      accepted(await asHub({ method: "POST", route: at("undelete", ref), json: { versions: [version] } }));
      // The vault gives the same answer for a version that was destroyed.
      if (!(await store.read(ref, version))?.fields) return false;
      await record(event);
      return true;
    },
  };
  return store;
}

function accepted(reply: HttpReply): HttpReply {
  if (reply.status < 300) return reply;
  throw new Failure("VAULT_UNAVAILABLE", `The vault answered ${vaultReason(reply)}.`, {
    remedy: "Check `--vault-kv-mount`, and run `tugd hub vault-setup`.",
  });
}
