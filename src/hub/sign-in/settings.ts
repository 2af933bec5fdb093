// The provider that an admin has set, and what a change to it means for those who are signed in.
import { sql } from "kysely";
import { formatAge } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { signInApi } from "../../protocol/routes/sign-in.ts";
import type { Ended, SetProviderRequest, SignInSettings } from "../../protocol/sign-in.ts";
import { readRules } from "../auth/rules.ts";
import { endSessions } from "../auth/sessions.ts";
import type { Hub } from "../hub.ts";
import { decrypt, encrypt } from "../keys/cipher.ts";
import { keyringOf } from "../keys/keyring.ts";
import type { Db, Tx } from "../store/transaction.ts";

export type Provider = SetProviderRequest & { readonly scopes: string[] };

const CONTEXT = "sign-in-provider";

export async function findProvider(hub: Hub, db: Db): Promise<Provider | undefined> {
  const row = await db.selectFrom("sign_in_provider").select("settings").executeTakeFirst();
  if (!row) return undefined;
  const text = decrypt((await keyringOf(hub)).data, row.settings, CONTEXT);
  if (text) return JSON.parse(text);
  throw new Failure("STATE_DAMAGED", "The settings of the sign-in provider are damaged.", {
    remedy: "Run `tugd sign-in remove`, and set it again.",
  });
}

export function noProvider(): Failure {
  return new Failure("NOT_FOUND", "This hub has no sign-in provider.", {
    remedy: "Use a token. An admin sets a provider with `tugd sign-in set`.",
  });
}

/** With no final slash. Never from a request's headers, which its sender chooses. */
export function dashboardUrlOf(hub: Hub, provider: SetProviderRequest | undefined): string {
  return new URL(provider?.dashboard_url ?? hub.settings.publicUrl).href.replace(/\/+$/, "");
}

export function redirectUriOf(hub: Hub, provider: SetProviderRequest | undefined): string {
  return dashboardUrlOf(hub, provider) + signInApi.callback.path;
}

export function labelOf({ label, issuer }: Provider): string {
  return label ?? new URL(issuer).hostname;
}

/** The same for two settings under which an account and a group mean the same. */
export function realmOf({ issuer, client_id, groups_claim }: Provider): string {
  return JSON.stringify([issuer.replace(/\/+$/, ""), client_id, groups_claim]);
}

export async function settingsView(hub: Hub, db: Db): Promise<SignInSettings> {
  const found = await findProvider(hub, db);
  const provider = found && {
    ...{ issuer: found.issuer, client_id: found.client_id, has_secret: found.client_secret !== null },
    ...{ groups_claim: found.groups_claim, scopes: found.scopes, own_ca: found.ca !== undefined },
    ...{ label: labelOf(found), session_s: found.session_s },
  };
  return { provider: provider ?? null, redirect_uri: redirectUriOf(hub, found), rules: await readRules(db) };
}

async function forgetEveryone(tx: Tx, actor: string, why: string): Promise<Ended> {
  await tx.db.deleteFrom("people").execute();
  return endSessions(tx, await tx.db.selectFrom("sessions").selectAll().execute(), actor, why);
}

export async function setProvider(hub: Hub, tx: Tx, provider: Provider, actor: string): Promise<Ended> {
  const before = await findProvider(hub, tx.db);
  const settings = encrypt((await keyringOf(hub)).data, JSON.stringify(provider), CONTEXT);
  await tx.db.deleteFrom("sign_in_provider").execute();
  await tx.db.insertInto("sign_in_provider").values({ id: 1, settings }).execute();
  const detail = `Set the sign-in provider to ${provider.issuer}, as the client ${provider.client_id}, with sessions of ${formatAge(provider.session_s * 1000)}.`;
  tx.event({ actor, kind: "signin.changed", detail });
  if (before && realmOf(before) !== realmOf(provider)) return forgetEveryone(tx, actor, "the provider changed");
  // A shorter life holds for those who are signed in; a longer one does not.
  const end = sql<number>`created_at + ${Math.ceil(provider.session_s * 1000)}`;
  await tx.db.updateTable("sessions").set({ expires_at: end }).where("expires_at", ">", end).execute();
  return { sessions_ended: 0, tokens_left: [] };
}

export async function removeProvider(tx: Tx, actor: string): Promise<Ended> {
  if (!(await tx.db.deleteFrom("sign_in_provider").returning("id").executeTakeFirst())) throw noProvider();
  await tx.db.deleteFrom("sign_in_rules").execute();
  tx.event({ actor, kind: "signin.changed", detail: "Removed the sign-in provider and its rules." });
  return forgetEveryone(tx, actor, "the provider was removed");
}
