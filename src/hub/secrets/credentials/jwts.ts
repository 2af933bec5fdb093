import { createPublicKey, type KeyObject } from "node:crypto";
import { errors, jwtVerify, SignJWT } from "jose";
import { z } from "zod";

/** The vault's roles. Each is also the audience of its JWTs, so that no grant can pass for a lease. */
export const ROLES = { grant: "tugd-enroll", lease: "tugd-lease", paths: "tugd-paths", hub: "tugd-hub" } as const;
export type Role = (typeof ROLES)[keyof typeof ROLES];

export const JWT_ISSUER = "tugd";
export const JWT_ALGORITHM = "ES256";
/** As long as an agent waits between leases, so one that an outage of the vault left untraded is still good. */
export const LEASE_TTL_MS = 15 * 60_000;
/** In the hub's own JWT. A vault copies it into the token's `meta` only if its set-up holds nodes to their paths. */
export const PATHS_MARK = "node_paths";

/** Whose a grant or lease is. The vault copies these into its token's `meta`, which is all that the hub sees of it. */
export const nodeClaimsSchema = z.object({ env_id: z.string(), node_id: z.string(), grant_jti: z.string() });
export type NodeClaims = z.infer<typeof nodeClaimsSchema>;

export interface JwtContent {
  readonly role: Role;
  readonly jti: string;
  readonly claims?: NodeClaims | undefined;
  /** Further claims, for a real vault. */
  readonly more?: Readonly<Record<string, string>> | undefined;
  readonly nowMs: number;
  readonly ttlMs: number;
}

export function signJwt(key: KeyObject, { role, jti, claims, more, nowMs, ttlMs }: JwtContent): Promise<string> {
  // Vault keeps an entity for each subject. With one for each enrolment, disabling it ends just that one's tokens.
  const subject = claims ? `${claims.env_id}/${claims.node_id}/${claims.grant_jti}` : "hub";
  return new SignJWT({ ...more, ...claims })
    .setProtectedHeader({ alg: JWT_ALGORITHM, typ: "JWT" })
    .setIssuer(JWT_ISSUER)
    .setSubject(subject)
    .setAudience(role)
    .setJti(jti)
    .setIssuedAt(new Date(nowMs))
    .setNotBefore(new Date(nowMs))
    .setExpirationTime(new Date(nowMs + ttlMs))
    .sign(key);
}

/** The JWT's content, or why it is refused. */
export async function verifyJwt(
  key: KeyObject,
  jwt: string,
  role: Role,
  nowMs: number,
): Promise<{ jti: string; claims: NodeClaims } | string> {
  try {
    const { payload } = await jwtVerify(jwt, createPublicKey(key), {
      algorithms: [JWT_ALGORITHM],
      issuer: JWT_ISSUER,
      audience: role,
      currentDate: new Date(nowMs),
      clockTolerance: 60,
    });
    return { jti: String(payload.jti), claims: nodeClaimsSchema.parse(payload) };
  } catch (error) {
    if (error instanceof errors.JWTExpired) return "the JWT has expired";
    if (!(error instanceof errors.JWTClaimValidationFailed)) return "the JWT was not signed by this hub";
    return error.claim === "nbf" ? "the JWT is not valid yet" : `the JWT is not for the role ${role}`;
  }
}

export function publicKeyPem(key: KeyObject): string {
  return createPublicKey(key).export({ type: "spki", format: "pem" }).toString();
}
