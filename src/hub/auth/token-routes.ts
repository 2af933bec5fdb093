import type { Selectable } from "kysely";
import { Failure } from "../../core/failure.ts";
import { createdTokenSchema, type TokenView, tokenListSchema } from "../../protocol/fleet.ts";
import { createTokenSchema } from "../../protocol/operator.ts";
import { type Route, route } from "../http/route.ts";
import { requireEnv } from "../stacks/lookup.ts";
import type { Db } from "../store/transaction.ts";
import type { AccessTables } from "./tables.ts";
import { newToken, storeToken } from "./tokens.ts";

/** Otherwise a limited token could make itself a wider one. */
const UNLIMITED_ADMIN = { role: "admin", reach: "hub" } as const;

function viewOf({ hash: _, revoked_at, ...row }: Selectable<AccessTables["operator_tokens"]>, now: number): TokenView {
  const unrevoked = row.expires_at !== null && row.expires_at <= now ? "expired" : "active";
  return {
    ...row,
    envs: JSON.parse(row.envs),
    stacks: JSON.parse(row.stacks),
    privileged: row.privileged === 1,
    state: revoked_at === null ? unrevoked : "revoked",
  };
}

async function allTokens(db: Db, now: number): Promise<TokenView[]> {
  return (await db.selectFrom("operator_tokens").selectAll().orderBy("name").execute()).map((row) => viewOf(row, now));
}

function makesTokens({ state, role, envs, stacks }: TokenView): boolean {
  return state === "active" && role === "admin" && envs.length + stacks.length === 0;
}

const create = route({
  method: "POST",
  path: "/v1/tokens",
  summary: "Make an operator's token; the reply is the only time that it is shown",
  access: UNLIMITED_ADMIN,
  body: createTokenSchema,
  reply: createdTokenSchema,
  async handle({ hub, actor, body }) {
    for (const envId of body.envs) await requireEnv(hub.db, envId);
    const token = newToken();
    await hub.write([], (tx) => storeToken(tx, token, body, actor));
    return { name: body.name, token };
  },
});

const list = route({
  method: "GET",
  path: "/v1/tokens",
  summary: "List the operators' tokens",
  access: UNLIMITED_ADMIN,
  reply: tokenListSchema,
  handle: async ({ hub }) => ({ now: hub.clock.now(), tokens: await allTokens(hub.db, hub.clock.now()) }),
});

const revoke = route({
  method: "DELETE",
  path: "/v1/tokens/:name",
  summary: "Revoke an operator's token",
  access: UNLIMITED_ADMIN,
  handle: ({ hub, actor, params: { name } }) =>
    hub.write("tokens", async (tx) => {
      const tokens = await allTokens(tx.db, tx.now);
      const token = tokens.find((each) => each.name === name);
      if (!token) throw new Failure("NOT_FOUND", "No token has that name.", { remedy: "See `tugd token list`." });
      if (token.state === "revoked") return;
      if (makesTokens(token) && tokens.filter(makesTokens).length === 1) {
        throw new Failure("CONFLICT", `${name} is the last token that can make others.`, {
          remedy: "Make another first, with `tugd token create NAME --role admin`.",
        });
      }
      await tx.db.updateTable("operator_tokens").set({ revoked_at: tx.now }).where("name", "=", name).execute();
      tx.event({ actor, kind: "token.revoked", detail: `Revoked the token ${name}.` });
    }),
});

export const tokenRoutes: readonly Route[] = [create, list, revoke];
