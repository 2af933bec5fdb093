// An invite lets many hosts ask to become nodes. The hub names each, so none can ask for the place of another.
import { randomBytes } from "node:crypto";
import { canonicalJson, sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { encodeInvitation, type Invite } from "../../protocol/invites.ts";
import { inviteApi } from "../../protocol/routes/invites.ts";
import { inScope, requireScope } from "../auth/caller.ts";
import { type Route, route } from "../http/route.ts";
import { topics } from "../store/bus.ts";
import { envLock, requireEnv } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { inviteLine } from "./kit.ts";
import type { InstallTables } from "./tables.ts";

export type InviteRow = InstallTables["invites"];

const MAX_PER_ENV = 200;

function stateOf({ revoked_at, expires_at, used, count }: InviteRow, now: number): Invite["state"] {
  if (revoked_at !== null) return "revoked";
  if (expires_at <= now) return "expired";
  return used < count ? "open" : "used_up";
}

function viewOf(row: InviteRow, now: number): Invite {
  const { hash: _, revoked_at: __, created_at: ___, labels, auto_approve, ...same } = row;
  return { ...same, state: stateOf(row, now), labels: JSON.parse(labels), auto_approve: auto_approve === 1 };
}

export function refusedInvite(why: string): Failure {
  return new Failure("AGENT_UNAUTHENTICATED", `The invite ${why}.`, {
    remedy: "Make another with `tugd node invite`.",
  });
}

/** One that is used up passes, for its hosts may run the line again. */
export async function requireInvite(db: Db, secret: string, now: number): Promise<InviteRow> {
  const row = await db.selectFrom("invites").selectAll().where("hash", "=", sha256(secret)).executeTakeFirst();
  if (!row) throw refusedInvite("is not known to this hub");
  const state = stateOf(row, now);
  if (state === "revoked") throw refusedInvite(`${row.id} was revoked`);
  if (state === "expired") throw refusedInvite(`${row.id} expired at ${new Date(row.expires_at).toISOString()}`);
  return row;
}

export function waitingHosts(db: Db) {
  return db.selectFrom("invited_hosts").where("grant_jti", "is", null);
}

/** Forgets the oldest invite that has ended and that no host waits under. */
async function makeRoom(tx: Tx, envId: string): Promise<void> {
  const all = await tx.db.selectFrom("invites").selectAll().where("env_id", "=", envId).orderBy("created_at").execute();
  if (all.length < MAX_PER_ENV) return;
  const awaited = (await waitingHosts(tx.db).select("invite_id").distinct().execute()).map((row) => row.invite_id);
  const ended = all.find((row) => stateOf(row, tx.now) !== "open" && !awaited.includes(row.id));
  if (ended) return void (await tx.db.deleteFrom("invites").where("id", "=", ended.id).execute());
  throw new Failure("TOO_LARGE", `${envId} has ${MAX_PER_ENV} invites in use.`, {
    remedy: "End some with `tugd node invite revoke`.",
  });
}

const create = route(inviteApi.create, async ({ hub, actor, params: { env: env_id }, body }) => {
  const secret = randomBytes(32).toString("base64url");
  const view = await hub.write(envLock(env_id), async (tx) => {
    await requireEnv(tx.db, env_id);
    await makeRoom(tx, env_id);
    const row: InviteRow = {
      id: randomBytes(5).toString("hex"),
      hash: sha256(secret),
      env_id,
      labels: canonicalJson(body.labels),
      prefix: body.prefix ?? null,
      count: body.count,
      used: 0,
      auto_approve: Number(body.auto_approve),
      created_by: actor,
      created_at: tx.now,
      expires_at: tx.now + Math.ceil(body.expires_in_s * 1000),
      revoked_at: null,
    };
    await tx.db.insertInto("invites").values(row).execute();
    const terms = `up to ${row.count} hosts until ${new Date(row.expires_at).toISOString()}`;
    const detail = `Made the invite ${row.id}, for ${terms}${body.auto_approve ? ", with no approval" : ""}.`;
    tx.event({ actor, envId: env_id, kind: "invite.created", detail });
    return viewOf(row, tx.now);
  });
  const { publicUrl: url, caPem: ca, insecureHttp } = hub.settings;
  const invitation = {
    hub: { url, ca },
    insecure_http: insecureHttp || undefined,
    upgrade_keys: body.upgrade_keys,
    secret,
  };
  return { ...view, invite: encodeInvitation(invitation), install: inviteLine(invitation) };
});

const list = route(inviteApi.list, async ({ hub, caller, query }) => {
  requireScope(caller, query.env);
  const rows = await hub.db.selectFrom("invites").selectAll().orderBy("created_at").orderBy("id").execute();
  const now = hub.clock.now();
  const shown = rows.filter(({ env_id }) => inScope(caller, env_id) && (query.env ?? env_id) === env_id);
  return { now, invites: shown.map((row) => viewOf(row, now)) };
});

const revoke = route(inviteApi.revoke, async ({ hub, caller, actor, params: { id } }) => {
  const found = await hub.db.selectFrom("invites").select("env_id").where("id", "=", id).executeTakeFirst();
  if (!found) throw new Failure("NOT_FOUND", "No invite has that id.", { remedy: "See `tugd node invite list`." });
  requireScope(caller, found.env_id);
  return hub.write(envLock(found.env_id), async (tx) => {
    const open = tx.db.updateTable("invites").where("id", "=", id).where("revoked_at", "is", null);
    const { numUpdatedRows } = await open.set({ revoked_at: tx.now }).executeTakeFirstOrThrow();
    const waiting = tx.db.deleteFrom("invited_hosts").where("invite_id", "=", id).where("grant_jti", "is", null);
    const rejected = (await waiting.returning("node_id").execute()).map((row) => row.node_id).sort();
    if (numUpdatedRows > 0n) {
      const detail = `Revoked the invite ${id}${rejected.length > 0 ? `, and turned away ${rejected.length} that waited` : ""}.`;
      tx.event({ actor, envId: found.env_id, kind: "invite.revoked", detail });
      tx.wake(topics.fleet);
    }
    return { id, rejected };
  });
});

export const inviteRoutes: readonly Route[] = [create, list, revoke];
