// A login line ends up in chats and shell histories, so it holds a code that works once, and not the token.
// The token is derived from that code and a salt: the database, which has only the salt, cannot give it away.
import { createHmac, randomBytes } from "node:crypto";
import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import type { CreateTokenRequest } from "../../protocol/operator.ts";
import type { Tx } from "../store/transaction.ts";
import type { OperatorCaller } from "./caller.ts";
import { newToken, storeToken } from "./tokens.ts";

const CODE_LIFE_MS = 3_600_000;

function tokenFrom(salt: string, code: string): string {
  return newToken(createHmac("sha256", salt).update(code).digest());
}

export async function createToken(
  tx: Tx,
  request: CreateTokenRequest,
  caller: OperatorCaller,
): Promise<{ token: string; code: string }> {
  const [code, salt] = [randomBytes(32).toString("base64url"), randomBytes(32).toString("base64url")];
  const token = tokenFrom(salt, code);
  // It will outlive the session that makes it, and that must not go unseen.
  await storeToken(tx, token, request, caller.name, caller.session && "warn");
  await tx.db.deleteFrom("login_codes").where("expires_at", "<=", tx.now).execute();
  await tx.db
    .insertInto("login_codes")
    .values({ hash: sha256(code), name: request.name, salt, expires_at: tx.now + CODE_LIFE_MS })
    .execute();
  return { token, code };
}

export async function redeemCode(tx: Tx, code: string): Promise<{ name: string; token: string }> {
  const row = await tx.db
    .deleteFrom("login_codes")
    .where("hash", "=", sha256(code))
    .where("expires_at", ">", tx.now)
    .where("name", "in", tx.db.selectFrom("operator_tokens").select("name").where("revoked_at", "is", null))
    .returningAll()
    .executeTakeFirst();
  if (!row) {
    throw new Failure("UNAUTHENTICATED", "That login line was used, is over an hour old, or its token was revoked.", {
      remedy:
        "Ask an admin for a new one from `tugd token create`. If it was not you who used it, have its token revoked.",
    });
  }
  tx.event({ actor: row.name, kind: "token.claimed", detail: `Logged in with the line of the token ${row.name}.` });
  return { name: row.name, token: tokenFrom(row.salt, code) };
}
