import type { Generated } from "kysely";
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
  events: {
    id: Generated<number>;
    at: number;
    actor: string;
    kind: string;
    level: "info" | "warn" | "error";
    env_id: string | null;
    stack: string | null;
    node_id: string | null;
    detail: string;
  };
}
