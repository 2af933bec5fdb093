// A sign-in, for a dashboard's tab and for the command line alike:
//
//   begin     The beginner gets the provider's address, and a secret that it keeps.
//   come back The browser that signed in gets a code, and hands it to its own tab or machine, or shows it.
//   finish    The code and the secret together give the session.
//
// Whoever sends their link to someone else has the secret and never sees the code; whoever sends someone a code of
// their own lacks that person's secret. Nothing is stored before the provider has vouched for someone: what `begin`
// knows travels in `state`, encrypted, so any hub on the database can take any step.
import { randomBytes } from "node:crypto";
import { sha256 } from "../../core/canonical-json.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import type { FailureCode } from "../../core/failures/table.ts";
import { type BeginSignInRequest, SIGN_IN_CODE_PREFIX, SIGN_IN_MS } from "../../protocol/sign-in.ts";
import { type Member, rightsFrom } from "../auth/rights.ts";
import { readRules } from "../auth/rules.ts";
import { ACCESS_LOCK, claimSession, endSessionsWithoutRights, offerSession } from "../auth/sessions.ts";
import type { Hub } from "../hub.ts";
import { decrypt, encrypt } from "../keys/cipher.ts";
import { keyringOf } from "../keys/keyring.ts";
import type { Tx } from "../store/transaction.ts";
import { type Identity, noRole } from "./claims.ts";
import { findProvider, noProvider, type Provider, realmOf } from "./settings.ts";

export interface Begun extends BeginSignInRequest {
  /** The hash of the beginner's secret. */
  readonly challenge: string;
  readonly nonce: string;
  readonly verifier: string;
  readonly at: number;
}

const MAX_GROUPS = 500;
const MAX_PEOPLE = 100_000;
const REFUSED = `${SIGN_IN_CODE_PREFIX}no.`;

const random = (): string => randomBytes(32).toString("base64url");
const stateContext = (provider: Provider): string => `sign-in ${realmOf(provider)}`;
const refusalContext = (challenge: string): string => `sign-in refusal ${challenge}`;

export async function begin(hub: Hub, request: BeginSignInRequest): Promise<{ url: string; secret: string }> {
  const provider = await findProvider(hub, hub.db);
  if (!provider) throw noProvider();
  const secret = random();
  const proofs = { nonce: random(), verifier: random() };
  const begun: Begun = { ...request, ...proofs, challenge: sha256(secret), at: hub.clock.now() };
  const state = encrypt((await keyringOf(hub)).data, JSON.stringify(begun), stateContext(provider));
  const { authorizationUrl } = await import("./provider.ts");
  return { url: await authorizationUrl(hub, provider, { ...proofs, state }, request.ask_again), secret };
}

export async function begunWith(hub: Hub, provider: Provider, state: string): Promise<Begun | undefined> {
  const text = decrypt((await keyringOf(hub)).data, state, stateContext(provider));
  return text ? JSON.parse(text) : undefined;
}

/** Gives the code for the beginner, or why there is none. */
export async function comeBack(
  hub: Hub,
  provider: Provider,
  begun: Begun,
  answer: URLSearchParams,
): Promise<string | Failure> {
  if (hub.clock.now() > begun.at + SIGN_IN_MS)
    return new Failure("UNAUTHENTICATED", "That sign-in took too long.", { remedy: "Begin again." });
  const { identify } = await import("./provider.ts");
  try {
    const identity = await identify(hub, provider, `${answer}`, { ...begun, state: answer.get("state") ?? "" });
    const outcome = await hub.write(ACCESS_LOCK, (tx) => admit(hub, tx, provider, begun, identity));
    // Not an event: at a public provider anyone has an account, and could push the operators' events out.
    if (isFailure(outcome)) hub.log.warn(`Refused a sign-in: ${JSON.stringify(outcome.message)}`);
    return outcome;
  } catch (error) {
    if (isFailure(error)) return error;
    throw error;
  }
}

async function admit(hub: Hub, tx: Tx, asked: Provider, begun: Begun, identity: Identity): Promise<string | Failure> {
  const provider = await findProvider(hub, tx.db);
  if (!provider || realmOf(provider) !== realmOf(asked))
    return new Failure("UNAUTHENTICATED", "The provider changed during that sign-in.", { remedy: "Begin again." });
  const rules = await readRules(tx.db);
  const { subject, email } = identity;
  // Groups that have no rule yet are kept too, so that a new rule holds with no new sign-in.
  const groups = typeof identity.groups === "string" ? [] : identity.groups;
  const named = new Set(rules.map(({ name }) => name));
  const kept = [...new Set([...groups.filter((group) => named.has(group)), ...groups])].slice(0, MAX_GROUPS);
  const member: Member = { groups: kept, email };
  // This is the provider's latest word, so it holds for the person's other sessions too.
  await tx.db
    .updateTable("sessions")
    .set({ member: JSON.stringify(member) })
    .where("subject", "=", subject)
    .execute();
  await endSessionsWithoutRights(tx, "hub", subject);
  const byEmail = rules.some(({ kind }) => kind === "email");
  if (rightsFrom(rules, member).length === 0) return noRole(identity, provider.groups_claim, byEmail);
  const { client, challenge } = begun;
  return offerSession(tx, { person: await ownName(tx, identity), subject, member, client, challenge });
}

/** People can often rename themselves. A name stays with the first account that had it, and a later one gets a suffix. */
async function ownName(tx: Tx, { name: wanted, subject }: Identity): Promise<string> {
  const people = tx.db.selectFrom("people");
  const owner = await people.select("subject").where("name", "=", wanted).executeTakeFirst();
  const name = !owner || owner.subject === subject ? wanted : `${wanted}~${subject.slice(0, 8)}`;
  await tx.db
    .insertInto("people")
    .values({ name, subject, seen_at: tx.now })
    .onConflict((conflict) => conflict.column("name").doUpdateSet({ seen_at: tx.now }))
    .execute();
  if (!owner) {
    const longestUnseen = people.select("name").orderBy("seen_at", "desc").limit(100).offset(MAX_PEOPLE);
    await tx.db.deleteFrom("people").where("name", "in", longestUnseen).execute();
  }
  return name;
}

/** A refusal in the form of a code. Only its beginner can have it read, so no link can put words on a login page. */
export async function sealRefusal(hub: Hub, { challenge }: Begun, { code, message, remedy }: Failure): Promise<string> {
  const text = JSON.stringify([code, message, remedy]);
  return REFUSED + encrypt((await keyringOf(hub)).data, text, refusalContext(challenge));
}

export async function finish(hub: Hub, { code, secret }: { code: string; secret: string }, address?: string) {
  const { data } = await keyringOf(hub);
  const refusal = code.startsWith(REFUSED) && decrypt(data, code.slice(REFUSED.length), refusalContext(sha256(secret)));
  if (refusal) {
    const [failure, fact, remedy]: [FailureCode, string, string | null] = JSON.parse(refusal);
    throw new Failure(failure, fact, { remedy: remedy ?? undefined });
  }
  const session = await hub.write(ACCESS_LOCK, async (tx) => {
    const provider = await findProvider(hub, tx.db);
    const maxSessions = hub.settings.limits.sessions;
    return (
      provider && claimSession(tx, { code, secret, address, maxSessions, lifeMs: Math.ceil(provider.session_s * 1000) })
    );
  });
  if (session) return { name: session.person, token: session.token, expires_at: session.expires_at };
  throw new Failure("UNAUTHENTICATED", "That sign-in was begun elsewhere, is finished already, or took too long.", {
    remedy: "Begin again.",
  });
}
