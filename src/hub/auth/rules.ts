// Which groups get which rights. They are read at each request, so a change holds at once, on every hub.
import { hashJson } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { rightsInWords } from "../../protocol/rights.ts";
import type { AddRuleRequest, Rule, Whom } from "../../protocol/sign-in.ts";
import type { Db, Tx } from "../store/transaction.ts";

const MAX_RULES = 500;

export async function readRules(db: Db): Promise<Rule[]> {
  const rows = await db.selectFrom("sign_in_rules").selectAll().orderBy("name").orderBy("created_at").execute();
  return rows.map(({ id: _, ...row }) => ({
    ...row,
    envs: JSON.parse(row.envs),
    stacks: JSON.parse(row.stacks),
    privileged: row.privileged === 1,
  }));
}

/** Only of ASCII: the lower case of some other letters is an ASCII one, and so another person's address. */
export function lowerCaseEmail(address: string): string {
  return address.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
}

function storedName({ kind, name }: Whom): string {
  return kind === "email" ? lowerCaseEmail(name) : name;
}

export function whomInWords({ kind, name }: Whom): string {
  return kind === "email" ? name : `the group ${name}`;
}

async function insert(tx: Tx, { created_by, created_at, ...rule }: Rule): Promise<void> {
  const { kind, name, role, privileged } = rule;
  const [envs, stacks] = [rule.envs, rule.stacks].map((names) => JSON.stringify([...new Set(names)].sort()));
  const row = { kind, name, role, envs: envs as string, stacks: stacks as string, privileged: Number(privileged) };
  await tx.db
    .insertInto("sign_in_rules")
    .values({ id: hashJson(row), ...row, created_by, created_at })
    .onConflict((conflict) => conflict.doNothing())
    .execute();
}

async function remove(tx: Tx, whom: Whom): Promise<boolean> {
  const rules = tx.db.deleteFrom("sign_in_rules").where((eb) => eb.and({ kind: whom.kind, name: storedName(whom) }));
  return (await rules.returning("id").execute()).length > 0;
}

export async function addRule(tx: Tx, { replace, ...request }: AddRuleRequest, actor: string): Promise<void> {
  if (request.kind === "email" && !/^[^\s@]+@[^\s@]+$/.test(request.name))
    throw new Failure("INPUT_INVALID", "That is not one person's e-mail address.");
  const rule = { ...request, name: storedName(request), privileged: request.privileged || request.role === "admin" };
  const hadOthers = replace && (await remove(tx, rule));
  await insert(tx, { ...rule, created_by: actor, created_at: tx.now });
  if ((await readRules(tx.db)).length > MAX_RULES)
    throw new Failure("TOO_LARGE", `A hub may have at most ${MAX_RULES} sign-in rules.`, { remedy: "Remove one." });
  const detail = `Made ${whomInWords(rule)} ${rightsInWords(rule)}${hadOthers ? ", and nothing else" : ""}.`;
  tx.event({ actor, kind: "signin.changed", detail });
}

export async function removeRules(tx: Tx, whom: Whom, actor: string): Promise<void> {
  if (!(await remove(tx, whom)))
    throw new Failure("NOT_FOUND", `No rule is for ${whomInWords(whom)}.`, { remedy: "See `tugd sign-in show`." });
  tx.event({ actor, kind: "signin.changed", detail: `Removed the rules for ${whomInWords(whom)}.` });
}

/** No rule may reach a later environment of the same name, and one with an empty list would reach them all. */
export async function narrowRules(tx: Tx, envId: string, actor: string): Promise<void> {
  const rules = await readRules(tx.db);
  if (!rules.some(({ envs }) => envs.includes(envId))) return;
  await tx.db.deleteFrom("sign_in_rules").execute();
  for (const rule of rules) {
    const envs = rule.envs.filter((other) => other !== envId);
    if (envs.length > 0 || rule.envs.length === 0) await insert(tx, { ...rule, envs });
    else tx.event({ actor, kind: "signin.changed", detail: `Removed a rule for ${whomInWords(rule)} with ${envId}.` });
  }
}

/** For the review of a restored hub. */
export async function reviewRules(db: Db): Promise<string[]> {
  const whom = [...new Set((await readRules(db)).map(whomInWords))];
  if (whom.length === 0) return [];
  return [
    `Everyone has to sign in again. The backup gives roles to ${someOf(whom, 20)}: check \`tugd sign-in show\` for rules that were removed since.`,
  ];
}
