// A person may be a viewer everywhere and a deployer in staging. No one token says that, so a person has a list of
// rights, each like a token's, and each request runs with one of them. It can then never do more than a rule gives.
import { ROLES, type Role } from "../../protocol/operator.ts";
import type { Rights, Rule } from "../../protocol/sign-in.ts";

/** What the provider has said of someone. */
export interface Member {
  readonly groups: readonly string[];
  /** In lower case, and only if the provider has verified it. */
  readonly email: string | null;
}

/** An empty list stands for all. */
type Names = readonly string[];

export function hasRole(rights: Rights, role: Role): boolean {
  return ROLES.indexOf(rights.role) >= ROLES.indexOf(role);
}

function contains(all: Names, some: Names): boolean {
  return all.length === 0 || (some.length > 0 && some.every((name) => all.includes(name)));
}

export function covers(all: Rights, some: Rights): boolean {
  return isAsStrong(all, some) && contains(all.envs, some.envs) && contains(all.stacks, some.stacks);
}

function isAsStrong(rights: Rights, other: Rights): boolean {
  return hasRole(rights, other.role) && (rights.privileged || !other.privileged);
}

/** The strongest first. None means that the person may not sign in. */
export function rightsFrom(rules: readonly Rule[], { groups, email }: Member): Rights[] {
  const given = rules.filter(({ kind, name }) => (kind === "group" ? groups.includes(name) : name === email));
  const levels = new Map(given.map((rule) => [`${rule.role} ${rule.privileged}`, rule]));
  const kept: Rights[] = [];
  const joined = [...levels.values()].flatMap((level) =>
    joinScopes(given.filter((rule) => isAsStrong(rule, level))).map((scope) => ({
      ...{ role: level.role, privileged: level.privileged },
      ...scope,
    })),
  );
  for (const one of joined.sort((a, b) => byStrength(a, b) || byStacks(a, b) || byEnvs(a, b)))
    if (!kept.some((other) => covers(other, one))) kept.push(one);
  return kept;
}

/**
 * The largest scopes that lie wholly within these together. A deployer in staging who is one in prod too can then
 * promote from one to the other, but `shop` in prod and `blog` in staging give no `blog` in prod.
 */
function joinScopes(given: readonly Rights[]): Pick<Rights, "envs" | "stacks">[] {
  const stacksIn = (env?: string): Names | undefined => {
    const lists = given.filter(({ envs }) => contains(envs, env ? [env] : [])).map(({ stacks }) => stacks);
    if (lists.length === 0) return undefined;
    return lists.some((list) => list.length === 0) ? [] : [...new Set(lists.flat())].sort();
  };
  const everywhere = stacksIn();
  const named = [...new Set(given.flatMap(({ envs }) => envs))].sort().map((env) => ({ env, has: stacksIn(env) }));
  const lists = [everywhere, ...named.map(({ has }) => has), ...given.map(({ stacks }) => stacks)];
  return [...new Map(lists.flatMap((list) => (list ? [[list.join(), list]] : []))).values()].map((stacks) => ({
    envs:
      everywhere && contains(everywhere, stacks)
        ? []
        : named.filter(({ has }) => has && contains(has, stacks)).map(({ env }) => env),
    stacks,
  }));
}

const widthOf = (names: Names): number => names.length || Number.MAX_SAFE_INTEGER;

export function byStrength(a: Rights, b: Rights): number {
  return ROLES.indexOf(b.role) - ROLES.indexOf(a.role) || Number(b.privileged) - Number(a.privileged);
}

export function byStacks(a: Rights, b: Rights): number {
  return widthOf(b.stacks) - widthOf(a.stacks);
}

export function byEnvs(a: Rights, b: Rights): number {
  return widthOf(b.envs) - widthOf(a.envs);
}
