// Who someone is, from what a provider says. Providers differ in nearly every claim but `sub`.
import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { clipped, someOf } from "../../core/text.ts";
import { MAX_GROUP_CHARS } from "../../protocol/sign-in.ts";
import { lowerCaseEmail } from "../auth/rules.ts";

export type Claims = Readonly<Record<string, unknown>>;

export interface Identity {
  readonly subject: string;
  /** A verified address, or else `user:` and a user name. No token, node or source can have either. */
  readonly name: string;
  readonly email: string | null;
  readonly hasUnverifiedEmail: boolean;
  /** `withheld` is Entra's answer for someone who is in more than 200. */
  readonly groups: readonly string[] | "absent" | "withheld";
}

const MAX_NAME_CHARS = 200;

/** A claim's name may have dots in it, as Auth0's do, or be a path, as Keycloak's `realm_access.roles` is. */
export function groupsIn(claims: Claims, claim: string): string[] | undefined {
  const field = (within: unknown, key: string): unknown =>
    typeof within === "object" && within && Object.hasOwn(within, key) ? (within as Claims)[key] : undefined;
  const value = field(claims, claim) ?? claim.split(".").reduce(field, claims);
  if (value === undefined || value === null) return undefined;
  // One group may come as a string, and Zitadel's roles are the keys of an object.
  const names: unknown[] = Array.isArray(value) ? value : typeof value === "object" ? Object.keys(value) : [value];
  return names.filter((name): name is string => typeof name === "string" && name.length <= MAX_GROUP_CHARS);
}

/** `sources` are the ID token and the userinfo, and the first that has a claim counts. */
export function identityOf(sources: readonly [Claims, ...Claims[]], groupsClaim: string): Identity {
  const [token] = sources;
  const said = (key: string): string | undefined =>
    sources.map((claims) => claims[key]).find((value): value is string => typeof value === "string" && value !== "");
  // An address and the word that it is verified must come together. Cognito's word is a string.
  const verified = sources.find(({ email, email_verified }) => {
    return typeof email === "string" && /^[^@]{1,64}@[^@]{1,255}$/.test(email) && `${email_verified}` === "true";
  });
  const email = verified ? lowerCaseEmail(verified.email as string) : null;
  const plain = (name: string): string => name.slice(0, MAX_NAME_CHARS).replace(/[^\p{L}\p{M}\p{N}_.@+'-]/gu, "_");
  const isWithheld = token.hasgroups === true || (token._claim_names as Claims | undefined)?.[groupsClaim];
  return {
    subject: sha256(`${token.sub}`),
    name: email ? plain(email) : `user:${plain(said("preferred_username") ?? said("email") ?? `${token.sub}`)}`,
    email,
    hasUnverifiedEmail: !email && said("email") !== undefined,
    groups:
      sources.map((claims) => groupsIn(claims, groupsClaim)).find(Boolean) ?? (isWithheld ? "withheld" : "absent"),
  };
}

/** Says what the person needs to tell an admin. */
export function noRole({ name, groups, hasUnverifiedEmail }: Identity, claim: string, byEmail: boolean): Failure {
  const allow = "Ask an admin of the hub for a role, which `tugd sign-in allow` gives.";
  const [why, remedy] =
    groups === "withheld"
      ? [
          "You are in more groups than the provider will name.",
          "An admin can have it send only the groups that are assigned to this application.",
        ]
      : groups === "absent"
        ? [`The provider named no groups: it sent no claim ${JSON.stringify(claim)}.`, allow]
        : [groups.length > 0 ? `Your groups: ${clipped(someOf(groups, 10), 400)}.` : "You are in no group.", allow];
  const unverified = byEmail && hasUnverifiedEmail ? " Your address does not count, for it is not verified." : "";
  return new Failure("FORBIDDEN", `You signed in as ${name}, who has no role on this hub. ${why}${unverified}`, {
    remedy,
  });
}
