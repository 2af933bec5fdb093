import type { Role } from "../../protocol/operator.ts";

export interface AccessTables {
  operator_tokens: {
    name: string;
    /** SHA-256 of the token, which is not kept. */
    hash: string;
    role: Role;
    /** JSON lists; an empty one sets no limit. */
    envs: string;
    stacks: string;
    privileged: number;
    created_by: string;
    created_at: number;
    expires_at: number | null;
    revoked_at: number | null;
  };
  /** The bundles that were published, and not only uploaded. */
  published: {
    env_id: string;
    sha: string;
    stack: string;
    /** Only tokens that are limited to stacks have published it. */
    limited: number;
    /** JSON: hashes of the volumes, networks and the like that it has outside its stack, as nodes resolved them. */
    shared: string;
  };
  /** The vars and secrets that a token limited to stacks was the last to change. */
  limited_values: {
    env_id: string;
    stack: string;
    kind: "var" | "secret";
    /** A var's name and its node, which is empty for all; or a secret's key and its path. */
    name: string;
    place: string;
  };
}
