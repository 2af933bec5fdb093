import { Failure } from "../../core/failure.ts";
import { signInApi } from "../../protocol/routes/sign-in.ts";
import type { Ended, SignInChange } from "../../protocol/sign-in.ts";
import { isHubAdmin, type OperatorCaller } from "../auth/caller.ts";
import { rightsFrom } from "../auth/rights.ts";
import { addRule, readRules, removeRules } from "../auth/rules.ts";
import {
  ACCESS_LOCK,
  endSessions,
  endSessionsWithoutRights,
  liveSessions,
  memberOf,
  type SessionRow,
  tokensFrom,
} from "../auth/sessions.ts";
import { route } from "../http/route.ts";
import type { Hub, Module } from "../hub.ts";
import { requireEnv } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { callback } from "./callback.ts";
import { begin, finish } from "./flow.ts";
import {
  dashboardUrlOf,
  findProvider,
  labelOf,
  noProvider,
  removeProvider,
  setProvider,
  settingsView,
} from "./settings.ts";

const flowRoutes = [
  route(signInApi.offer, async ({ hub }) => {
    const provider = await findProvider(hub, hub.db);
    return { provider: provider ? { label: labelOf(provider), dashboard_url: dashboardUrlOf(hub, provider) } : null };
  }),
  route(signInApi.begin, ({ hub, body }) => begin(hub, body)),
  callback,
  route(signInApi.finish, ({ hub, body, request }) => finish(hub, body, request.address)),
];

function change(hub: Hub, work: (tx: Tx) => Promise<Ended>): Promise<SignInChange> {
  return hub.write(ACCESS_LOCK, async (tx) => ({ ...(await work(tx)), ...(await settingsView(hub, tx.db)) }));
}

const adminRoutes = [
  route(signInApi.settings, ({ hub }) => settingsView(hub, hub.db)),
  route(signInApi.setProvider, async ({ hub, actor, body }) => {
    const provider = await (await import("./provider.ts")).vetProvider(hub, body);
    return change(hub, (tx) => setProvider(hub, tx, provider, actor));
  }),
  route(signInApi.removeProvider, ({ hub, actor }) => change(hub, (tx) => removeProvider(tx, actor))),
  route(signInApi.addRule, ({ hub, actor, body }) =>
    change(hub, async (tx) => {
      if (!(await findProvider(hub, tx.db))) throw noProvider();
      for (const envId of body.envs) await requireEnv(tx.db, envId);
      await addRule(tx, body, actor);
      return endSessionsWithoutRights(tx, actor);
    }),
  ),
  route(signInApi.removeRules, ({ hub, actor, query }) =>
    change(hub, async (tx) => {
      await removeRules(tx, query, actor);
      return endSessionsWithoutRights(tx, actor);
    }),
  ),
];

function visibleSessions(db: Db, now: number, caller: OperatorCaller): Promise<SessionRow[]> {
  return liveSessions(db, now, isHubAdmin(caller) ? undefined : caller.name);
}

function noSuch(what: string): Failure {
  return new Failure("NOT_FOUND", `You can see no such ${what}.`, { remedy: "See `tugd session list`." });
}

const sessionRoutes = [
  route(signInApi.sessions, async ({ hub, caller }) => {
    const [now, rules] = [hub.clock.now(), await readRules(hub.db)];
    const sessions = (await visibleSessions(hub.db, now, caller)).map((row) => {
      const { id, person, client, address, created_at, expires_at } = row;
      const rights = rightsFrom(rules, memberOf(row));
      return { id, person, client, address, rights, created_at, expires_at, current: id === caller.session?.id };
    });
    return { now, sessions };
  }),
  route(signInApi.endSession, ({ hub, caller, actor, params }) =>
    hub.write(ACCESS_LOCK, async (tx) => {
      const wanted = params.id === "current" ? caller.session?.id : params.id;
      const found = (await visibleSessions(tx.db, tx.now, caller)).filter(({ id }) => id === wanted);
      if (found.length === 0) throw noSuch("session");
      return endSessions(tx, found, actor);
    }),
  ),
  route(signInApi.endSessions, ({ hub, caller, actor, query: { person } }) =>
    hub.write(ACCESS_LOCK, async (tx) => {
      const known = await tx.db.selectFrom("people").select("subject").where("name", "=", person).executeTakeFirst();
      if (!known || (person !== caller.name && !isHubAdmin(caller))) throw noSuch("person");
      // By the account, for it may have had other names; and with those that are not claimed yet.
      const all = await tx.db.selectFrom("sessions").selectAll().where("subject", "=", known.subject).execute();
      const names = await tx.db.selectFrom("people").select("name").where("subject", "=", known.subject).execute();
      const tokens_left = await tokensFrom(
        tx,
        names.map(({ name }) => name),
      );
      return { ...(await endSessions(tx, all, actor)), tokens_left };
    }),
  ),
];

/** Sign-in with OpenID Connect, and the sessions that it gives. */
export const signInModule: Module = { routes: [...flowRoutes, ...adminRoutes, ...sessionRoutes] };
