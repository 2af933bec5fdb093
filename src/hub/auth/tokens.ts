import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import type { Disk } from "../../platform/disk.ts";
import type { CreateTokenRequest } from "../../protocol/operator.ts";
import { rightsInWords } from "../../protocol/rights.ts";
import type { Access } from "../../protocol/routes/contract.ts";
import { SESSION_PREFIX } from "../../protocol/sign-in.ts";
import type { HubRequest } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import type { Tx } from "../store/transaction.ts";
import type { Caller, OperatorCaller } from "./caller.ts";
import { covers } from "./rights.ts";
import { authenticateSession } from "./sessions.ts";

export function bearerOf(request: HubRequest): string | undefined {
  return /^Bearer +(\S+) *$/i.exec(request.headers.authorization ?? "")?.[1];
}

export async function authenticate(hub: Hub, access: Access, request: HubRequest): Promise<Caller> {
  const bearer = bearerOf(request);
  if (bearer && isOperatorToken(bearer)) return authenticateOperator(hub, bearer);
  const caller = bearer && (await hub.identify(bearer, access, request));
  if (caller) return caller;
  const fact = bearer ? "This hub does not accept that token here." : "The request has no bearer token.";
  if (access.role) throw unauthenticated(fact);
  throw new Failure("AGENT_UNAUTHENTICATED", fact, { remedy: "Enrol the node again with `tugd node add`." });
}

const PREFIX = "tugd_op_";

/** A token, or a person's session. */
export function isOperatorToken(bearer: string): boolean {
  return bearer.startsWith(PREFIX) || bearer.startsWith(SESSION_PREFIX);
}

export function newToken(bytes: Buffer = randomBytes(32)): string {
  return PREFIX + bytes.toString("base64url");
}

/** Stores the token's hash. A name is never used twice, so that the event log's actors stay unambiguous. */
export async function storeToken(
  tx: Tx,
  token: string,
  request: CreateTokenRequest,
  actor: string,
  level?: "warn",
): Promise<void> {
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
  const what = `${privileged && role !== "admin" ? "privileged " : ""}${role} token ${name}`;
  tx.event({ actor, kind: "token.created", level, detail: `Created the ${what}${scope.filter(Boolean).join("")}.` });
}

export async function authenticateOperator(hub: Hub, token: string): Promise<OperatorCaller> {
  if (token.startsWith(SESSION_PREFIX)) return authenticateSession(hub, token);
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

/** For a stream: throws once its bearer has ended, or has lost the rights that the stream began with. */
export async function requireStillAllowed(hub: Hub, token: string, began: OperatorCaller): Promise<void> {
  const now = await authenticateOperator(hub, token);
  if (now.session?.rights.some((rights) => covers(rights, began)) === false)
    throw new Failure("FORBIDDEN", `${now.name} is no longer ${rightsInWords(began)}.`);
}

export function unauthenticated(fact: string): Failure {
  return new Failure("UNAUTHENTICATED", fact, {
    remedy:
      "Give `tugd login`, TUGD_TOKEN or --token-file a token from `tugd token create`, or admin.token in the hub's data folder.",
  });
}

export const ADMIN_TOKEN_FILE = "admin.token";

/** Writes `admin.token` on the first start, or when `another` is asked for because the last one was lost. */
export async function ensureAdminToken(hub: Hub, disk: Disk, another = false): Promise<void> {
  const path = join(hub.settings.dataDir, ADMIN_TOKEN_FILE);
  const written = await hub.write("tokens", async (tx) => {
    const earlier = await tx.db.selectFrom("operator_tokens").select("name").execute();
    if (earlier.length > 0 && !another) return false;
    const token = newToken();
    const name = earlier.length === 0 ? "admin" : `admin-${tx.now}`;
    await storeToken(tx, token, { name, role: "admin", envs: [], stacks: [], privileged: true }, "hub");
    // Before the commit: a crash in between must not leave a hub that nobody can log in to.
    await disk.write(path, `${token}\n`);
    return true;
  });
  if (written) hub.log.info(`Wrote the admin token to ${path}.`);
}
