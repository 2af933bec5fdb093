import { randomUUID } from "node:crypto";
import { Failure } from "../../core/failure.ts";
import type { Secret } from "../../core/secret.ts";
import { exchange, type Http, type HttpReply, type Server, urlAt } from "../../platform/http/http.ts";
import { hubFailure } from "../../platform/hub/replies.ts";
import { errorSchema } from "../../protocol/checkin.ts";
import {
  challengeSchema,
  type Lease,
  type LeaseReason,
  leaseSchema,
  PROOF_HEADERS,
  type SecretAccess,
  secretAccessSchema,
  statements,
} from "../../protocol/credentials.ts";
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

export interface Tenancy {
  readonly url: string;
  readonly server: Server;
  readonly envId: string;
  readonly nodeId: string;
}

const TIMEOUT_MS = 20_000;

export function hubIssuer(node: Node, http: Http, { url, server, envId, nodeId }: Tenancy): Issuer {
  const identity = { env_id: envId, node_id: nodeId };
  const post = (route: string, json: object, signal?: AbortSignal, headers = {}): Promise<HttpReply> => {
    const target = urlAt(url, `/v1/agent/${route}`);
    return exchange(http, { server, method: "POST", url: target, json, headers, timeoutMs: TIMEOUT_MS, signal });
  };
  return {
    async lease(token, key, reason, signal) {
      const nonce = randomUUID();
      const signed = key && {
        ...key.proofFor(token),
        [PROOF_HEADERS.nonce]: nonce,
        [PROOF_HEADERS.lease]: key.sign(statements.lease(token.reveal(), reason, nonce)),
      };
      return leaseIn(
        await post("lease", { reason }, signal, { authorization: `Bearer ${token.reveal()}`, ...signed }),
        node,
      );
    },
    async challenge(signal) {
      const reply = await post("challenge", identity, signal);
      const busy = reply.status === 429 || reply.status >= 502;
      if (busy) throw refusal(reply, node.clock.now());
      return challengeSchema.safeParse(reply.json).data?.challenge;
    },
    async recover(key, challenge, signal) {
      const signature = key.sign(statements.recovery(envId, nodeId, challenge));
      return leaseIn(await post("recover", { ...identity, challenge, signature }, signal), node);
    },
    async secretAccess(token, key, signal) {
      const headers = { authorization: `Bearer ${token.reveal()}`, ...key?.proofFor(token) };
      const reply = await post("secret-access", {}, signal, headers).catch(() => undefined);
      return secretAccessSchema.safeParse(reply?.json).data;
    },
  };
}

function leaseIn(reply: HttpReply, { clock, redactor }: Node): Lease {
  if (reply.status >= 300) throw refusal(reply, clock.now());
  const lease = leaseSchema.safeParse(reply.json).data;
  if (!lease) {
    throw new Failure("HUB_UNAVAILABLE", "The hub's lease has no `login_jwt`.", {
      remedy: "Check that `hub.url` names a tenancy server.",
    });
  }
  redactor.add(lease.login_jwt);
  return lease;
}

function refusal(reply: HttpReply, nowMs: number): Failure {
  const failure = hubFailure(reply, "the request for a lease", nowMs);
  if (reply.status === 401) return new Failure("AGENT_UNAUTHENTICATED", failure.message);
  if (failure.code !== "HUB_REFUSED") return failure;
  // Nothing is wrong with what was published, so no other refusal, which may be a stray one, fails its deploy.
  return new Failure("HUB_UNAVAILABLE", failure.message, { remedy: errorSchema.safeParse(reply.json).data?.remedy });
}
