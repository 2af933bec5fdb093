import { randomBytes } from "node:crypto";
import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import type { CreateTokenRequest } from "../../protocol/operator.ts";
import type { Hub } from "../hub.ts";
import type { Tx } from "../store/transaction.ts";
import type { OperatorCaller } from "./caller.ts";

const PREFIX = "tugd_op_";

export function isOperatorToken(bearer: string): boolean {
  return bearer.startsWith(PREFIX);
}

export function newToken(): string {
  return PREFIX + randomBytes(32).toString("base64url");
}

/** Stores the token's hash. A name is never used twice, so that the event log's actors stay unambiguous. */
export async function storeToken(tx: Tx, token: string, request: CreateTokenRequest, actor: string): Promise<void> {
  await tx.lock("tokens");
  const { name, role, envs, stacks, privileged, expires_in_s } = request;
  if (
    name === "hub" ||
    (await tx.db.selectFrom("operator_tokens").select("name").where("name", "=", name).executeTakeFirst())
  ) {
    throw new Failure("CONFLICT", `The name ${name} is taken.`, { remedy: "Give the token another name." });
  }
  await tx.db
    .insertInto("operator_tokens")
    .values({
      name,
      hash: sha256(token),
      role,
      envs: JSON.stringify(envs),
      stacks: JSON.stringify(stacks),
      privileged: Number(privileged || role === "admin"),
      created_by: actor,
      created_at: tx.now,
      expires_at: expires_in_s ? tx.now + Math.ceil(expires_in_s * 1000) : null,
      revoked_at: null,
    })
    .execute();
  const scope = [envs.length > 0 && ` in ${envs.join(", ")}`, stacks.length > 0 && ` for ${stacks.join(", ")}`];
  const what = `${privileged && role === "deployer" ? "privileged " : ""}${role} token ${name}`;
  tx.event({ actor, kind: "token.created", detail: `Created the ${what}${scope.filter(Boolean).join("")}.` });
}

export async function authenticateOperator(hub: Hub, token: string): Promise<OperatorCaller> {
  const row = await hub.db
    .selectFrom("operator_tokens")
    .selectAll()
    .where("hash", "=", sha256(token))
    .executeTakeFirst();
  if (!row) throw unauthenticated("This hub does not know that token.");
  if (row.revoked_at !== null) throw unauthenticated(`The token ${row.name} was revoked.`);
  if (row.expires_at !== null && row.expires_at <= hub.clock.now()) {
    throw unauthenticated(`The token ${row.name} expired at ${new Date(row.expires_at).toISOString()}.`);
  }
  return {
    kind: "operator",
    name: row.name,
    role: row.role,
    envs: JSON.parse(row.envs),
    stacks: JSON.parse(row.stacks),
    privileged: row.privileged === 1,
  };
}

export function unauthenticated(fact: string): Failure {
  return new Failure("UNAUTHENTICATED", fact, {
    remedy:
      "Set TUGD_TOKEN or --token-file to a token from `tugd token create`, or to admin.token in the hub's data folder.",
  });
}
