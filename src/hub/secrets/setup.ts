import { Failure } from "../../core/failure.ts";
import type { Secret } from "../../core/secret.ts";
import type { HttpReply } from "../../platform/http/http.ts";
import { mountPart, type Vault, type VaultCall, vaultReason } from "../../platform/vault/vault.ts";
import { JWT_ALGORITHM, JWT_ISSUER, nodeClaimsSchema, PATHS_MARK, ROLES, type Role } from "./credentials/jwts.ts";
import { PATH_CLAIMS } from "./outside-access.ts";
import { VERSIONS_KEPT } from "./secret-store.ts";

export interface SetupPlan {
  readonly publicKey: string;
  readonly mount: string;
  readonly kvMount: string;
  readonly tokenTtlS: number;
  readonly tokenMaxTtlS: number;
  /** Takes over a mount that trusts another hub. */
  readonly replaceKey: boolean;
}

interface MountInfo {
  readonly type?: string;
  readonly accessor?: string;
  readonly options?: { version?: string } | null;
}

type Call = (method: VaultCall["method"], route: string, json?: object) => Promise<Record<string, unknown>>;

const HUB_TOKEN_TTL_S = 900;
/** OpenBao leaves out a templated line whose value has a slash, unless told. Vault ignores this. */
const SLASHES = { allow_slashes_in_identity_templates: true };

/** Makes a real OpenBao or Vault trust this hub, and says what it wrote. Running it again changes nothing. */
export async function setUpVault(vault: Vault, token: Secret, plan: SetupPlan): Promise<string[]> {
  const call: Call = async (method, route, json) => dataOf(await vault({ method, route, token, json }), method, route);
  const auth = `auth/${mountPart(plan.mount)}`;
  const isNewKv = await ensureKv(call, plan.kvMount);
  const accessor = await ensureJwtMount(call, plan.mount);
  if (!plan.replaceKey) await refuseOtherKey(call, auth, plan);
  await call("POST", `${auth}/config`, {
    jwt_validation_pubkeys: [plan.publicKey],
    jwt_supported_algs: [JWT_ALGORITHM],
    bound_issuer: JWT_ISSUER,
    default_role: ROLES.grant,
  });
  const written = [`${plan.kvMount}/ (KV version 2)`, `${auth}/ (JWT)`];
  for (const [role, policy] of Object.entries(policies(plan.kvMount, accessor)) as [Role, string][]) {
    const name = `${role}-${plan.mount.replaceAll("/", "-")}`.toLowerCase();
    await call("PUT", `sys/policies/acl/${name}`, { policy, ...(role === ROLES.lease && SLASHES) });
    await call("POST", `${auth}/role/${role}`, roleSettings(role, name, plan));
    written.push(`role ${role}, with the policy ${name}`);
  }
  if (isNewKv) {
    // Last, for a new mount refuses this at first. A token that may only mount leaves the vault's own 10.
    const route = `${mountPart(plan.kvMount)}/config`;
    const { status } = await vault({ method: "POST", route, token, json: { max_versions: VERSIONS_KEPT } });
    if (status < 300) written.push(`${route} (${VERSIONS_KEPT} versions of each secret)`);
  }
  return written;
}

function dataOf(reply: HttpReply, method: string, route: string): Record<string, unknown> {
  const absent = method === "GET" && reply.status === 404;
  if (reply.status < 300 || absent) return (reply.json as { data?: Record<string, unknown> } | null)?.data ?? {};
  const fact = `The vault refused ${method} ${route}: ${vaultReason(reply)}.`;
  if (reply.status !== 403) throw new Failure("INPUT_INVALID", fact);
  throw new Failure("FORBIDDEN", fact, {
    remedy: "Set VAULT_TOKEN to one that may manage mounts, roles and policies.",
  });
}

/** Gives whether it had to make the mount. */
async function ensureKv(call: Call, mount: string): Promise<boolean> {
  const found = (await call("GET", "sys/mounts"))[`${mount}/`] as MountInfo | undefined;
  if (!found) await call("POST", `sys/mounts/${mountPart(mount)}`, { type: "kv", options: { version: "2" } });
  else if (found.type !== "kv" || found.options?.version !== "2") {
    throw new Failure("CONFLICT", `The vault's mount ${mount}/ is not KV version 2.`, {
      remedy: "Name another with `--vault-kv-mount`, or upgrade it with `vault kv enable-versioning`.",
    });
  }
  return !found;
}

async function ensureJwtMount(call: Call, mount: string): Promise<string> {
  const find = async (): Promise<MountInfo | undefined> => (await call("GET", "sys/auth"))[`${mount}/`] as MountInfo;
  if (!(await find()))
    await call("POST", `sys/auth/${mountPart(mount)}`, { type: "jwt", description: "tugd's nodes and hub" });
  const found = await find();
  if (found?.type === "jwt" && found.accessor) return found.accessor;
  throw new Failure("CONFLICT", `The vault's mount auth/${mount}/ is not a JWT mount.`, {
    remedy: "Name another with `--vault-mount`.",
  });
}

async function refuseOtherKey(call: Call, auth: string, { publicKey }: SetupPlan): Promise<void> {
  const config = await call("GET", `${auth}/config`);
  const keys = [config.jwt_validation_pubkeys, config.jwks_url, config.oidc_discovery_url].flat().filter(Boolean);
  if (keys.every((key) => String(key).trim() === publicKey.trim())) return;
  throw new Failure("CONFLICT", `The vault's mount ${auth}/ trusts another signer, whose logins would stop working.`, {
    remedy: "Give this hub a mount of its own with `--vault-mount`, or take that one over with `--replace-key`.",
  });
}

function policies(kvMount: string, accessor: string): Record<Role, string> {
  const allow = (path: string, ...capabilities: string[]): Record<string, object> => ({ [path]: { capabilities } });
  const ownToken = {
    ...allow("auth/token/lookup-self", "read"),
    ...allow("auth/token/renew-self", "update"),
    ...allow("auth/token/revoke-self", "update"),
  };
  const policy = (path: object): string => JSON.stringify({ path: { ...ownToken, ...path } }, null, 2);
  const claim = (name: string): string => `{{identity.entity.aliases.${accessor}.metadata.${name}}}`;
  const ownPaths = PATH_CLAIMS.map((name) => allow(`${kvMount}/data/${claim("env_id")}/${claim(name)}`, "read"));
  // The hub's comes last, for it tells a running hub that the others are in place.
  return {
    [ROLES.grant]: policy({}),
    [ROLES.paths]: policy({}),
    [ROLES.lease]: policy(Object.assign({}, ...ownPaths)),
    [ROLES.hub]: policy({
      ...allow(`${kvMount}/data/*`, "create", "read", "update"),
      ...allow(`${kvMount}/delete/*`, "update"),
      ...allow(`${kvMount}/undelete/*`, "update"),
      ...allow(`${kvMount}/metadata/*`, "list", "delete"),
      // Only to end a revoked node's tokens. The hub can neither list entities nor give one a policy.
      "identity/entity/id/+": { capabilities: ["update"], allowed_parameters: { disabled: [true] } },
    }),
  };
}

function roleSettings(role: Role, policy: string, plan: SetupPlan): object {
  const whose = Object.keys(nodeClaimsSchema.shape);
  const forNodes = { type: "service", ttlS: plan.tokenTtlS, maxTtlS: plan.tokenMaxTtlS };
  const { claims, type, ttlS, maxTtlS } = {
    [ROLES.grant]: { ...forNodes, claims: whose },
    [ROLES.lease]: { ...forNodes, claims: [...whose, ...PATH_CLAIMS] },
    // Its token is never used, and the vault does not store a batch token.
    [ROLES.paths]: { type: "batch", ttlS: 1, maxTtlS: 1, claims: [...whose, ...PATH_CLAIMS] },
    [ROLES.hub]: { type: "service", ttlS: HUB_TOKEN_TTL_S, maxTtlS: HUB_TOKEN_TTL_S, claims: [PATHS_MARK] },
  }[role];
  return {
    role_type: "jwt",
    user_claim: "sub",
    bound_audiences: [role],
    claim_mappings: Object.fromEntries(claims.map((name) => [name, name])),
    token_type: type,
    token_policies: [policy],
    token_no_default_policy: true,
    token_ttl: ttlS,
    token_max_ttl: maxTtlS,
  };
}
