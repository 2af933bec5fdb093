// Where the specs no longer say what the last sync was told.
import { shortSha, someOf } from "../../core/text.ts";
import type { Drift } from "../../protocol/fleet.ts";
import { inScope, isLimited, type OperatorCaller, viewerIn } from "../auth/caller.ts";
import type { Db } from "../store/transaction.ts";
import { type Deviation, deviationsOf } from "./compare.ts";
import { hiding, settingAt, settingName, storedSettings, varKey, varSettings } from "./settings.ts";
import { type EnvState, readEnv } from "./state.ts";

export async function readDrift(
  db: Db,
  caller: OperatorCaller,
  only: { env?: string; stack?: string },
): Promise<Drift[]> {
  const found: Drift[] = [];
  for (const { env_id } of await db.selectFrom("declarations").select("env_id").orderBy("env_id").execute()) {
    const viewer = env_id === (only.env ?? env_id) && viewerIn(caller, env_id);
    if (viewer) found.push(...driftIn(await readEnv(db, env_id), viewer));
  }
  return found.filter(({ stack }) => stack === (only.stack ?? stack));
}

/** One for each stack that differs, and one for the rest of the environment. */
export function driftIn(env: EnvState, caller: OperatorCaller): Drift[] {
  const { files } = env.declared;
  const stacks = new Map([...env.declared.stacks].filter(([, { left }]) => !left));
  const sentences = new Map([...stacks].map(([name, { entry }]) => [name, inWords(deviationsOf(env, name, entry))]));
  const wanted = new Map([
    ...files.flatMap(({ settings }) => Object.entries(settings)),
    ...[...stacks].flatMap(([name, { entry }]) => varSettings(name, entry.vars)),
  ]);
  const stored = storedSettings(env);
  const differing = [...wanted.keys()].filter((key) => wanted.get(key) !== stored.get(key));
  const settings = [...differing, ...hiding(env, wanted).map(varKey)]
    .map(settingAt)
    .filter(({ nodeId, stack }) => !env.revoked.has(nodeId) && (stack === "" || stacks.has(stack)));
  for (const stack of new Set(settings.map((one) => one.stack))) {
    const names = settings.filter((one) => one.stack === stack).map(settingName);
    sentences.set(stack, [...(sentences.get(stack) ?? []), `Not as in the file: ${someOf(names)}.`]);
  }
  return [...sentences]
    .filter(([stack, said]) => said.length > 0 && (stack ? inScope(caller, env.envId, stack) : !isLimited(caller)))
    .map(([stack, said]) => ({ env_id: env.envId, stack: stack || null, detail: said.join(" ") }));
}

function inWords(deviations: readonly Deviation[]): string[] {
  const now = deviations.filter(({ nodeId }) => nodeId);
  const groups = new Map<string, Deviation[]>();
  for (const one of now.length > 0 ? now : deviations.slice(0, 1)) {
    const key = `${one.has} ${one.wants}`;
    if (!groups.get(key)?.push(one)) groups.set(key, [one]);
  }
  return [...groups.values()].map((group) => {
    const { has, wants } = group[0] as Deviation;
    const nodes = someOf(group.map(({ nodeId }) => nodeId || "nodes that join later"));
    const file = wants ? `has ${shortSha(wants)}` : "does not have it";
    return `It ${has ? `has ${shortSha(has)}` : "is down"} on ${nodes}, where the file ${file}.`;
  });
}
