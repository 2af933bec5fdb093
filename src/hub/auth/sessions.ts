// A session is a bearer like a token, and no cookie, so no other site can have a browser send it. It ends at a fixed
// time: nothing renews it, and only the provider can give another. One that has ended is deleted.
import { randomBytes } from "node:crypto";
import type { Selectable } from "kysely";
import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { type Ended, SESSION_PREFIX, SIGN_IN_CODE_PREFIX, type SignInClient } from "../../protocol/sign-in.ts";
import type { Hub } from "../hub.ts";
import { batches } from "../store/batches.ts";
import { topics } from "../store/bus.ts";
import type { Db, Tx } from "../store/transaction.ts";
import type { OperatorCaller } from "./caller.ts";
import { type Member, rightsFrom } from "./rights.ts";
import { readRules } from "./rules.ts";
import type { SignInTables } from "./sign-in-tables.ts";

export type SessionRow = Selectable<SignInTables["sessions"]>;

/** Every change to the provider, the rules or a session holds this key. So does removing an environment. */
export const ACCESS_LOCK = "tokens";

const PER_PERSON = 20;
/** Long enough to copy a code to a terminal. */
const CODE_LIFE_MS = 5 * 60_000;

export function memberOf({ member }: SessionRow): Member {
  return JSON.parse(member);
}

/** The newest first. */
export function liveSessions(db: Db, now: number, person?: string): Promise<SessionRow[]> {
  return db
    .selectFrom("sessions")
    .selectAll()
    .where((eb) => eb.and({ person }))
    .where("challenge", "is", null)
    .where("expires_at", ">", now)
    .orderBy("created_at", "desc")
    .execute();
}

export async function authenticateSession(hub: Hub, token: string): Promise<OperatorCaller> {
  const row = await hub.db.selectFrom("sessions").selectAll().where("hash", "=", sha256(token)).executeTakeFirst();
  const ended = (fact: string): Failure =>
    new Failure("UNAUTHENTICATED", fact, { remedy: "Sign in again with `tugd login URL`." });
  if (row && row.expires_at <= hub.clock.now())
    throw ended(`The session of ${row.person} expired at ${new Date(row.expires_at).toISOString()}.`);
  const rights = row ? rightsFrom(await readRules(hub.db), memberOf(row)) : [];
  if (!row || !rights[0]) throw ended("This session has ended.");
  return { kind: "operator", name: row.person, ...rights[0], session: { id: row.id, rights } };
}

interface Arrival {
  readonly person: string;
  readonly subject: string;
  readonly member: Member;
  readonly client: SignInClient;
  /** The hash of the secret that its beginner has. */
  readonly challenge: string;
}

/** Keeps a session until whoever began the sign-in claims it, and gives the code for that. */
export async function offerSession(tx: Tx, { member, ...arrival }: Arrival): Promise<string> {
  await tx.db.deleteFrom("sessions").where("expires_at", "<=", tx.now).execute();
  const unclaimed = await tx.db
    .selectFrom("sessions")
    .select("id")
    .where("person", "=", arrival.person)
    .where("challenge", "is not", null)
    .orderBy("created_at", "desc")
    .execute();
  await deleteSessions(tx, unclaimed.slice(PER_PERSON - 1));
  const code = SIGN_IN_CODE_PREFIX + randomBytes(18).toString("base64url");
  await tx.db
    .insertInto("sessions")
    .values({
      ...{ id: randomBytes(6).toString("hex"), hash: sha256(`code ${code}`), ...arrival },
      ...{ member: JSON.stringify(member), address: null, created_at: tx.now, expires_at: tx.now + CODE_LIFE_MS },
    })
    .execute();
  return code;
}

interface Claim {
  readonly code: string;
  readonly secret: string;
  readonly address: string | undefined;
  readonly lifeMs: number;
  readonly maxSessions: number;
}

export async function claimSession(tx: Tx, claim: Claim): Promise<(SessionRow & { token: string }) | undefined> {
  const token = SESSION_PREFIX + randomBytes(32).toString("base64url");
  const row = await tx.db
    .updateTable("sessions")
    .set({ hash: sha256(token), challenge: null, address: claim.address ?? null })
    .set({ created_at: tx.now, expires_at: tx.now + claim.lifeMs })
    .where((eb) => eb.and({ hash: sha256(`code ${claim.code}`), challenge: sha256(claim.secret) }))
    .where("expires_at", ">", tx.now)
    .returningAll()
    .executeTakeFirst();
  if (!row) return undefined;
  const others = (await liveSessions(tx.db, tx.now, row.person)).filter(({ id }) => id !== row.id);
  await endSessions(tx, others.slice(PER_PERSON - 1), "hub", `nobody has more than ${PER_PERSON}`);
  const all = tx.db.selectFrom("sessions").select("id").where("challenge", "is", null).where("expires_at", ">", tx.now);
  if (await all.limit(1).offset(claim.maxSessions).executeTakeFirst()) {
    throw new Failure("TOO_LARGE", `This hub has ${claim.maxSessions} sessions, which is its limit.`, {
      remedy: "An admin ends some with `tugd session revoke`, or raises `tugd hub serve --limit sessions=…`.",
    });
  }
  const where = row.client === "cli" ? "the command line" : "the dashboard";
  const detail = `Signed in to ${where}${row.address ? ` from ${row.address}` : ""}, as the session ${row.id}.`;
  tx.event({ actor: row.person, kind: "session.begun", detail });
  return { ...row, token };
}

async function deleteSessions(tx: Tx, rows: readonly { readonly id: string }[]): Promise<void> {
  for (const batch of batches(rows.map(({ id }) => id)))
    await tx.db.deleteFrom("sessions").where("id", "in", batch).execute();
}

export async function endSessions(tx: Tx, rows: readonly SessionRow[], actor: string, why?: string): Promise<Ended> {
  await deleteSessions(tx, rows);
  const live = rows.filter(({ challenge, expires_at }) => challenge === null && expires_at > tx.now);
  const idsOf = new Map<string, string[]>();
  for (const { person, id } of live) idsOf.set(person, [...(idsOf.get(person) ?? []), id]);
  for (const [person, ids] of idsOf) {
    const which = ids.length === 1 ? `the session ${ids[0]}` : `${ids.length} sessions`;
    tx.event({ actor, kind: "session.ended", detail: `Ended ${which} of ${person}${why ? `: ${why}` : ""}.` });
  }
  // Also when none has ended: a stream may be using rights that its session has lost.
  tx.wake(topics.revoked);
  return { sessions_ended: live.length, tokens_left: await tokensFrom(tx, idsOf.keys()) };
}

/** For good: a rule that comes back does not bring them back. */
export async function endSessionsWithoutRights(tx: Tx, actor: string, subject?: string): Promise<Ended> {
  const rules = await readRules(tx.db);
  const rows = await tx.db
    .selectFrom("sessions")
    .selectAll()
    .where((eb) => eb.and({ subject }))
    .execute();
  const without = rows.filter((row) => rightsFrom(rules, memberOf(row)).length === 0);
  return endSessions(tx, without, actor, "no rule gives them a role any more");
}

/** A token outlives the session that made it, so whoever ends that session is told of it. */
export async function tokensFrom(tx: Tx, people: Iterable<string>): Promise<string[]> {
  const tokens = await tx.db.selectFrom("operator_tokens").selectAll().orderBy("name").execute();
  const makers = new Set(people);
  for (const maker of makers) for (const token of tokens) if (token.created_by === maker) makers.add(token.name);
  return tokens
    .filter(({ name, revoked_at, expires_at }) => makers.has(name) && !revoked_at && (expires_at ?? Infinity) > tx.now)
    .map(({ name }) => name);
}
