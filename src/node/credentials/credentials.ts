import { Failure, toFailure } from "../../core/failure.ts";
import type { Secret } from "../../core/secret.ts";
import { type Http, type HttpResponse, readCa, readReply } from "../../platform/http/http.ts";
import { hubFailure, hubServer } from "../../platform/hub/replies.ts";
import { revoke } from "../../platform/vault/tokens.ts";
import { configuredVault, type Vault, vaultAt } from "../../platform/vault/vault.ts";
import type { Node } from "../stack/node.ts";
import type { SecretSource } from "../stack/spec.ts";
import { CredentialFiles } from "./files.ts";
import { hubIssuer } from "./issuer.ts";
import { InFlight, type Parts } from "./logins.ts";
import { loadNodeKey } from "./node-key.ts";
import { leasedSecrets, type SecretOptions } from "./secrets.ts";
import { storedHolds, ttlMs } from "./timing.ts";
import { keepTokenAlive, Rejected, Tokens } from "./tokens.ts";

/** A node's credentials for its hub and vault. One process keeps one of these, for all of its stacks. */
export interface Credentials {
  /** Sends a request to the hub with these headers. After a 401 it may send it again; the caller never sees one. */
  withBearer(
    send: (headers: Record<string, string>) => Promise<HttpResponse>,
    signal?: AbortSignal,
  ): Promise<HttpResponse>;
  /** Deletes the grant. Call it once a check-in has succeeded. */
  confirmEnrolled(): Promise<void>;
  /** Renews or replaces the token when that is due. A failure is only logged: it must not mask the tick's result. */
  upkeep(signal?: AbortSignal): Promise<void>;
  /** `undefined` when there is no token, or its TTL is not known yet. It makes no request. */
  tokenTtlMs(): Promise<number | undefined>;
  secrets(options?: SecretOptions): SecretSource;
}

export async function openCredentials(node: Node, http: Http): Promise<Credentials> {
  const parts = await assemble(node, http);
  const { files, inFlight } = parts;
  const tokens = new Tokens(parts);
  const headersFor = bearerHeaders(parts);
  const warn = (task: string) => (error: unknown) => node.log.warn(`${task} failed: ${toFailure(error)}`);
  return {
    withBearer: (send, signal) =>
      tokens.authorized(async (token) => {
        const response = await send(await headersFor(token));
        if (response.status !== 401) return response;
        return new Rejected(hubFailure(await readReply(response, parts.server), "its token", node.clock.now()).message);
      }, signal),
    async confirmEnrolled() {
      // With no token, `tugd enroll` has just left a new grant, which that check-in says nothing about.
      if ((await files.grant()) && (await files.token())) await files.deleteGrant().catch(warn("Deleting the grant"));
    },
    async upkeep(signal) {
      await keepTokenAlive(parts, tokens, signal).catch(
        (error: unknown) => signal?.aborted || warn("Token upkeep")(error),
      );
      await inFlight.settled();
    },
    async tokenTtlMs() {
      const token = await files.token();
      const facts = token && (await files.factsOf(token));
      return facts && ttlMs(facts, node.clock.now());
    },
    secrets: (options = {}) => leasedSecrets(parts, tokens, options),
  };
}

function bearerHeaders({ node, files }: Parts): (token: Secret) => Promise<Record<string, string>> {
  // A token that was leased stays so, which spares each report a reading of the notes.
  let leased: string | undefined;
  return async (token) => {
    if (leased !== token.reveal() && (await files.factsOf(token))?.leased) leased = token.reveal();
    // Anyone with the grant can get an unleased token, so it comes with proof of the node's key. A leased one needs
    // none.
    const key = leased === token.reveal() ? undefined : await loadNodeKey(node);
    return { authorization: `Bearer ${token.reveal()}`, ...key?.proofFor(token) };
  };
}

async function assemble(node: Node, http: Http): Promise<Parts> {
  const { config, disk, clock } = node;
  const { hub, env_id: envId, node_id: nodeId } = config;
  if (!hub || !envId || !nodeId) {
    throw new Failure("AGENT_NOT_ENROLLED", "This node's config names no hub.", { remedy: "Run `tugd enroll`." });
  }
  const files = new CredentialFiles(node);
  const holds = storedHolds(files, clock);
  const direct = vaultAt(http, clock, await configuredVault(disk, config, hub.url));
  const vault: Vault = (call) => holds.honouring("vault", () => direct(call));
  const inFlight = new InFlight((token) =>
    revoke(vault, token).catch((error: unknown) => {
      node.log.warn(`The replaced token could not be revoked, and is left to expire: ${toFailure(error)}`);
    }),
  );
  const server = hubServer(config, await readCa(disk, hub.ca_file));
  const issuer = hubIssuer(node, http, { url: hub.url, server, envId, nodeId });
  return { node, envId, files, holds, server, vault, issuer, inFlight };
}
