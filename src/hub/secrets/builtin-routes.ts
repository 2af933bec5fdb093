import { z } from "zod";
import { Failure } from "../../core/failure.ts";
import { bearerOf } from "../auth/tokens.ts";
import { spendRequest } from "../http/rate-limit.ts";
import { type HubRequest, Reply, type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { underReview } from "../reconcile/review-gate.ts";
import { findVersion, opened } from "./builtin-secrets.ts";
import { findToken, logInBuiltin, renewToken, revokeToken, type TokenRow } from "./builtin-tokens.ts";
import { nodeClaimsSchema, ROLES } from "./credentials/jwts.ts";
import { readablePaths } from "./node-secrets.ts";
import { DEFAULT_KV_MOUNT, DEFAULT_MOUNT } from "./settings.ts";

// The built-in store, on Vault's routes and in Vault's shapes. Their access is `open` because each handler
// checks the JWT or token itself, which arrives as Vault's clients send it.

const LOGIN_PATH = `auth/${DEFAULT_MOUNT}/login`;

const tokenFacts = { policies: z.array(z.string()), renewable: z.boolean() };
const metaSchema = nodeClaimsSchema.extend({ role: z.string() });

const authSchema = z.object({
  auth: z.object({ ...tokenFacts, client_token: z.string(), metadata: metaSchema, lease_duration: z.number() }),
});

const lookupSchema = z.object({
  data: z.object({
    ...tokenFacts,
    meta: metaSchema,
    path: z.string(),
    ttl: z.number(),
    creation_ttl: z.number(),
    creation_time: z.number(),
    explicit_max_ttl: z.number(),
    expire_time: z.string(),
  }),
});

const secretSchema = z.object({
  data: z.object({
    /** null, with a 404, for a version that was deleted. */
    data: z.record(z.string(), z.unknown()).nullable(),
    metadata: z.object({
      version: z.number(),
      created_time: z.string(),
      deletion_time: z.string(),
      destroyed: z.boolean(),
    }),
  }),
});

function refusal(status: number, ...errors: string[]): Reply {
  return Reply.json(status, { errors });
}

function requireBuiltin(hub: Hub): void {
  const outside = hub.settings.vault?.outside;
  if (outside) throw new Failure("NOT_FOUND", `This hub's secrets are in the vault at ${outside.addr}.`);
}

async function withToken<T>(
  { hub, request }: { hub: Hub; request: HubRequest },
  answer: (row: TokenRow, token: string) => Promise<T>,
): Promise<T | Reply> {
  requireBuiltin(hub);
  const token = request.headers["x-vault-token"] ?? bearerOf(request) ?? "";
  const row = await findToken(hub, token);
  if (!row) return refusal(403, "permission denied", "invalid token");
  spendRequest(hub, `node:${row.node_id}`);
  return answer(row, token);
}

function metaOf({ env_id, node_id, grant_jti, role }: TokenRow): z.infer<typeof metaSchema> {
  return { env_id, node_id, grant_jti, role };
}

function secondsLeft(hub: Hub, row: TokenRow): number {
  // Never 0, which to a client of Vault means for ever.
  return Math.max(1, Math.round((row.expires_at - hub.clock.now()) / 1000));
}

function authOf(hub: Hub, row: TokenRow, token: string): z.infer<typeof authSchema> {
  const lease_duration = secondsLeft(hub, row);
  return {
    auth: { client_token: token, policies: [row.role], metadata: metaOf(row), lease_duration, renewable: true },
  };
}

const login = route(
  {
    method: "POST",
    path: `/v1/${LOGIN_PATH}`,
    summary: "Built-in store: trade a grant or a lease for a token",
    access: { open: true },
    body: z.object({ jwt: z.string().default(""), role: z.string().nullish() }),
    maxBodyBytes: 16_384,
    reply: authSchema,
  },
  async ({ hub, body, request }) => {
    requireBuiltin(hub);
    const role = body.role || ROLES.grant;
    if (role !== ROLES.grant && role !== ROLES.lease) return refusal(400, "no such role");
    const result = await logInBuiltin(hub, role, body.jwt, request.headers);
    return typeof result === "string" ? refusal(400, result) : authOf(hub, result.row, result.token);
  },
);

const lookupSelf = route(
  {
    method: "GET",
    path: "/v1/auth/token/lookup-self",
    summary: "Built-in store: whose the token is, and how long it lives",
    access: { open: true },
    reply: lookupSchema,
  },
  (call) =>
    withToken(call, async (row) => ({
      data: {
        meta: metaOf(row),
        path: LOGIN_PATH,
        policies: [row.role],
        renewable: true,
        ttl: secondsLeft(call.hub, row),
        creation_ttl: row.ttl_s,
        creation_time: Math.floor(row.created_at / 1000),
        explicit_max_ttl: 0,
        expire_time: new Date(row.expires_at).toISOString(),
      },
    })),
);

const renewSelf = route(
  {
    method: "POST",
    path: "/v1/auth/token/renew-self",
    summary: "Built-in store: renew the token, up to its maximum TTL",
    access: { open: true },
    reply: authSchema,
  },
  (call) => withToken(call, async (row, token) => authOf(call.hub, await renewToken(call.hub, row), token)),
);

const revokeSelf = route(
  {
    method: "POST",
    path: "/v1/auth/token/revoke-self",
    summary: "Built-in store: end the token",
    access: { open: true },
  },
  (call) => withToken(call, (row) => revokeToken(call.hub, row)),
);

const read = route(
  {
    method: "GET",
    path: `/v1/${DEFAULT_KV_MOUNT}/data/*`,
    summary: "Built-in store: read a secret that one of the node's stacks names",
    access: { open: true },
    query: z.object({ version: z.coerce.number().int().nonnegative().optional() }),
    reply: secretSchema,
  },
  (call) =>
    withToken(call, async ({ role, env_id: envId, node_id: nodeId }) => {
      const { hub, params, query } = call;
      if (role !== ROLES.lease || !params["*"].startsWith(`${envId}/`)) return refusal(403, "permission denied");
      if (await underReview(hub)) return refusal(503, "the hub was restored from a backup and awaits review");
      const path = params["*"].slice(envId.length + 1);
      if (!(await readablePaths(hub.db, nodeId)).includes(path)) return refusal(403, "permission denied");
      const row = await findVersion(hub.db, { envId, path }, query.version);
      if (!row) return refusal(404);
      const { version, fields } = await opened(hub, row);
      const metadata = {
        version,
        created_time: new Date(row.created_at).toISOString(),
        deletion_time: row.deleted_at === null ? "" : new Date(row.deleted_at).toISOString(),
        destroyed: false,
      };
      return Reply.json(fields ? 200 : 404, { data: { data: fields ?? null, metadata } });
    }),
);

/** Vault takes PUT for POST, and its own clients send it. */
const writes = [login, renewSelf, revokeSelf].flatMap((post): Route[] => [post, { ...post, method: "PUT" }]);

export const builtinRoutes: readonly Route[] = [...writes, lookupSelf, read];
