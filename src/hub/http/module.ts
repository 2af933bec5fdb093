import type { Selectable } from "kysely";
import { Failure } from "../../core/failure.ts";
import { VERSION } from "../../core/version.ts";
import type { TokenView } from "../../protocol/fleet.ts";
import { loginLine } from "../../protocol/login.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { rightsOf } from "../auth/caller.ts";
import { createToken, redeemCode } from "../auth/logins.ts";
import { memberOf } from "../auth/sessions.ts";
import type { AccessTables } from "../auth/tables.ts";
import type { Module } from "../hub.ts";
import { topics } from "../store/bus.ts";
import { requireEnv } from "../store/lookup.ts";
import type { Db } from "../store/transaction.ts";
import { openApiDocument } from "./openapi.ts";
import { type Route, route } from "./route.ts";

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

const create = route(hubApi.createToken, async ({ hub, caller, body }) => {
  for (const envId of body.envs) await requireEnv(hub.db, envId);
  const { token, code } = await hub.write([], (tx) => createToken(tx, body, caller));
  const { publicUrl, caPem: ca, insecureHttp } = hub.settings;
  return {
    name: body.name,
    token,
    login: loginLine({ hub: publicUrl, ca, insecure_http: insecureHttp || undefined, code }),
  };
});

const login = route(hubApi.login, ({ hub, body }) => hub.write([], (tx) => redeemCode(tx, body.code)));

const whoami = route(hubApi.whoami, async ({ hub, caller }) => {
  const { name, session } = caller;
  const rights = [...rightsOf(caller)];
  const about = { rights, now: hub.clock.now(), hub_version: VERSION };
  if (session) {
    const own = await hub.db.selectFrom("sessions").selectAll().where("id", "=", session.id).executeTakeFirst();
    if (!own) throw new Failure("UNAUTHENTICATED", "This session has ended.");
    const { role, envs, stacks, privileged } = rights[0] ?? caller;
    const { id, created_at, expires_at } = own;
    return {
      ...{ name, role, envs: [...envs], stacks: [...stacks], privileged, created_by: name, created_at, expires_at },
      ...{ state: "active" as const, session: { id, groups: [...memberOf(own).groups] }, ...about },
    };
  }
  const row = await hub.db
    .selectFrom("operator_tokens")
    .selectAll()
    .where("name", "=", caller.name)
    .executeTakeFirstOrThrow();
  return { ...viewOf(row, about.now), ...about };
});

const list = route(hubApi.listTokens, async ({ hub }) => ({
  now: hub.clock.now(),
  tokens: await allTokens(hub.db, hub.clock.now()),
}));

const revoke = route(hubApi.revokeToken, ({ hub, actor, params: { name } }) =>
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
    tx.wake(topics.revoked);
  }),
);

export const tokenRoutes: readonly Route[] = [create, login, whoami, list, revoke];

const health = route(hubApi.health, async ({ hub }) => {
  await hub.db.selectFrom("environments").select("env_id").limit(1).execute();
  return { ok: true as const };
});

const openApi = route(hubApi.openApi, async ({ hub }) => openApiDocument(hub.routes, hub.settings.publicUrl));

export const httpModule: Module = {
  routes: [health, openApi, ...tokenRoutes],
};
