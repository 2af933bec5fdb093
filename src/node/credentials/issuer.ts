import { randomUUID } from "node:crypto";
import { Failure } from "../../core/failure.ts";
import type { Secret } from "../../core/secret.ts";
import { exchange, type Http, type HttpReply, type Server, urlAt } from "../../platform/http/http.ts";
import { hubFailure } from "../../platform/hub/replies.ts";
import { errorSchema } from "../../protocol/checkin.ts";
import {
  type Lease,
  type LeaseReason,
  PROOF_HEADERS,
  type SecretAccess,
  statements,
  waitsForApproval,
} from "../../protocol/credentials.ts";
import { agentApi } from "../../protocol/routes/agent.ts";
import { type Client, client } from "../../protocol/routes/contract.ts";
import type { Node } from "../stack/node.ts";
import type { NodeKey } from "./node-key.ts";

/** The hub's routes that give leases. A 401 from any of them is AGENT_UNAUTHENTICATED. */
export interface Issuer {
  lease(token: Secret, key: NodeKey | undefined, reason: LeaseReason, signal?: AbortSignal): Promise<Lease>;
  /** `undefined` from a server that knows no challenges. */
  challenge(signal?: AbortSignal): Promise<string | undefined>;
  recover(key: NodeKey, challenge: string, signal?: AbortSignal): Promise<Lease>;
  /** Has the hub tell the vault again which secrets the node may read. `undefined` for any other answer, or none. */
  secretAccess(token: Secret, key: NodeKey | undefined, signal?: AbortSignal): Promise<SecretAccess | undefined>;
}

export interface HubIdentity {
  readonly url: string;
  readonly server: Server;
  readonly envId: string;
  readonly nodeId: string;
}

const TIMEOUT_MS = 20_000;

interface Options {
  readonly signal: AbortSignal | undefined;
  readonly headers?: Readonly<Record<string, string>>;
}

export function hubIssuer(node: Node, http: Http, { url, server, envId, nodeId }: HubIdentity): Issuer {
  const identity = { env_id: envId, node_id: nodeId };
  /** Its calls give `undefined` for a reply that cannot be read. */
  const clientThatFailsOn = (isRefusal: (status: number) => boolean): Client<Options, undefined> =>
    client<Options, undefined>({
      async send({ method, path, json = {} }, { headers, signal }) {
        const request = { server, method, url: urlAt(url, path), json, headers, timeoutMs: TIMEOUT_MS, signal };
        const reply = await exchange(http, request);
        if (isRefusal(reply.status)) throw refusal(reply, nodeId, node.clock.now());
        return reply.json;
      },
      unreadable: () => undefined,
    });
  const call = clientThatFailsOn((status) => status >= 300);
  // Other tenancy servers lack these routes, and say so with any status. Only a busy server is worth asking again.
  const callIfKnown = clientThatFailsOn((status) => status === 429 || status >= 502);
  return {
    async lease(token, key, reason, signal) {
      const nonce = randomUUID();
      const signed = key && {
        ...key.proofFor(token),
        [PROOF_HEADERS.nonce]: nonce,
        [PROOF_HEADERS.lease]: key.sign(statements.lease(token.reveal(), reason, nonce)),
      };
      const headers = { authorization: `Bearer ${token.reveal()}`, ...signed };
      return requireLease(await call(agentApi.lease, { body: { reason }, headers, signal }), node);
    },
    challenge: async (signal) => (await callIfKnown(agentApi.challenge, { body: identity, signal }))?.challenge,
    async recover(key, challenge, signal) {
      const body = { ...identity, challenge, signature: key.sign(statements.recovery(envId, nodeId, challenge)) };
      return requireLease(await call(agentApi.recover, { body, signal }), node);
    },
    async secretAccess(token, key, signal) {
      const headers = { authorization: `Bearer ${token.reveal()}`, ...key?.proofFor(token) };
      return callIfKnown(agentApi.secretAccess, { headers, signal }).catch(() => undefined);
    },
  };
}

function requireLease(lease: Lease | undefined, { redactor }: Node): Lease {
  if (!lease) {
    throw new Failure("HUB_UNAVAILABLE", "The hub's lease has no `login_jwt`.", {
      remedy: "Check that `hub.url` names a tenancy server.",
    });
  }
  redactor.add(lease.login_jwt);
  return lease;
}

function refusal(reply: HttpReply, nodeId: string, nowMs: number): Failure {
  const said = errorSchema.safeParse(reply.json).data;
  if (said?.code === "NODE_PENDING") return waitsForApproval(nodeId);
  const failure = hubFailure(reply, "the request for a lease", nowMs);
  if (reply.status === 401) return new Failure("AGENT_UNAUTHENTICATED", failure.message);
  if (failure.code !== "HUB_REFUSED") return failure;
  // Nothing is wrong with what was published, so no other refusal, which may be a stray one, fails its deploy.
  return new Failure("HUB_UNAVAILABLE", failure.message, { remedy: said?.remedy });
}
