import { join } from "node:path";
import { Failure } from "../../../../core/failure.ts";
import { type Limits, MAX_SHARED } from "../../../../protocol/checkin.ts";
import type { Target } from "../../spec.ts";
import type { LockedStack } from "../../stack.ts";
import { isRefusal } from "../refusals/check-bundle.ts";
import { listed } from "../refusals/outside.ts";
import { renderModel } from "../render/model.ts";
import type { Draft } from "../stage/draft.ts";
import { holdingsOf, takenByOthers } from "./neighbours.ts";
import { isOutside, keyOf, type Thing, thingsOf } from "./reach.ts";

/** Keeps an order that has limits to what is the stack's own or was before, and notes what the stack has outside itself. */
export async function guardReach(stack: LockedStack, draft: Draft, { limits }: Target): Promise<void> {
  const things = thingsOf(draft.model, stack.name);
  if (limits) await refuseForeign(stack, draft, things, limits);
  const outside = things.filter((thing) => isOutside(thing, stack.name));
  const shared = [...new Set(outside.map(keyOf))].slice(0, MAX_SHARED);
  if (shared.join() !== stack.journal.shared.join()) await stack.record({ shared });
}

async function refuseForeign(stack: LockedStack, draft: Draft, things: Thing[], limits: Limits): Promise<void> {
  const had = new Set([...limits.shared, ...stack.journal.shared, ...(await holdingsOf(stack)).things.map(keyOf)]);
  const added = things.filter((thing) => !had.has(keyOf(thing)));
  if (added.length === 0) return;
  const isTaken = await takenByOthers(stack, limits.namesakes);
  const foreign: Thing[] = [];
  for (const thing of added) if (isOutside(thing, stack.name) || (await isTaken(thing))) foreign.push(thing);
  const asWritten = foreign.length > 0 && !limits.bundle ? await keysAsWritten(stack, draft, limits.values) : [];
  const refused = foreign.filter((thing) => !asWritten.includes(keyOf(thing)));
  if (refused.length === 0) return;
  const places = [...new Set(refused.map((thing) => describe(thing, refused, draft)))];
  throw new Failure(
    "REACH_REFUSED",
    `This change is limited to ${stack.name}, and names what is not that stack's: ${listed(places)}.`,
    {
      remedy: `Use names that start with ${stack.name}_ or ${stack.name}-, or make the change once with a token that is not limited to stacks. What runs was not touched.`,
    },
  );
}

/** What a wider token's bundle names whatever the limited values are. */
async function keysAsWritten(stack: LockedStack, { bundle, vars }: Draft, unknownVars: string[]): Promise<string[]> {
  const { node, name, paths } = stack;
  const workDir = join(paths.staging, "limits");
  await node.disk.makeFolder(workDir);
  try {
    const request = { bundle, stack: name, config: node.config, workDir, vars, unknownVars, secrets: undefined };
    return thingsOf((await renderModel(node, request)).model, name).map(keyOf);
  } catch (error) {
    if (isRefusal(error)) return [];
    throw error;
  }
}

function describe({ kind, name, where }: Thing, all: readonly Thing[], { secrets }: Draft): string {
  const onlyWrites = kind === "writes" && !all.some((other) => other.kind === "volume" && other.name === name);
  // The names of images and shares are cut and respelt, so the redactor would miss a secret in one.
  const isShown = secrets.size === 0 || !["image", "repository", "tag", "share", "link"].includes(kind);
  return `${where}${isShown ? ` (${name})` : ""}${onlyWrites ? ", which it could only read" : ""}`;
}
