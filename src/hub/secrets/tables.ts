import type { Role } from "../auth/nodes/jwts.ts";

export interface VaultTables {
  /** One row. `content` is JSON, encrypted with the master key when `wrapped`. */
  keyring: { id: number; content: string; wrapped: number };
  /** A node with no row has no credentials at all. */
  enrolments: {
    node_id: string;
    env_id: string;
    /** The latest grant, until it is used. */
    offered_jti: string | null;
    /** The grant that enrolled the node. All of its tokens name it, leased ones too. */
    grant_jti: string | null;
    public_key: string | null;
    /** The latest token from that grant that the node has shown to be its own. */
    token_hash: string | null;
    /** An outside vault's identity for this enrolment. */
    entity_id: string | null;
  };
  /** For the rate limit, and so that no signed request works twice. */
  leases: { nonce_hash: string; node_id: string; grant_jti: string; at: number };
  /** Ended enrolments whose tokens the outside vault has yet to be told to refuse. */
  retired_entities: { entity_id: string; node_id: string };

  /** The built-in store's tokens. */
  vault_tokens: {
    hash: string;
    node_id: string;
    env_id: string;
    grant_jti: string;
    role: Role;
    /** The JWT that it was traded for. */
    login_jti: string;
    ttl_s: number;
    created_at: number;
    expires_at: number;
    max_expires_at: number;
  };
  secret_versions: {
    env_id: string;
    path: string;
    version: number;
    /** An encrypted JSON object; null once erased. A version that is deleted keeps it until the room is needed. */
    content: string | null;
    created_at: number;
    deleted_at: number | null;
  };
}
