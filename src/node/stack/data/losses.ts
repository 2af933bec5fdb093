// The losses for which a start was refused, and how an operator is told of them.
import { hashJson } from "../../../core/canonical-json.ts";
import { Failure } from "../../../core/failure.ts";
import { clipped } from "../../../core/text.ts";
import type { PendingLoss } from "../../../protocol/checkin.ts";
import type { LockedStack, Stack } from "../stack.ts";
import type { DataMount, Loss, Losses } from "../state/data-notes.ts";
import type { Absence } from "./guards/missing-data.ts";

const LOSSES_TOLD = 10;
const MAX_DETAIL_CHARS = 4000;

const ABSENCES: Record<Absence, string> = {
  gone: "is gone",
  emptied: "has been emptied",
  "made anew": "has been made anew without it",
  unmounted: "was on a disk that is no longer mounted",
};

export function describePlace({ kind, source }: DataMount): string {
  if (kind === "folder") return source;
  return kind === "volume"
    ? `the volume ${source}`
    : source
      ? `the anonymous volume ${source}`
      : "a new anonymous volume";
}

export function missingLoss(mount: DataMount, absence: Absence): Loss {
  const fact = `${mount.service} had data at ${mount.target}, in ${describePlace(mount)}, which ${ABSENCES[absence]}.`;
  return { mount, kind: "missing", fact, remedy: absence === "unmounted" ? "Mount the disk." : "Put the data back." };
}

export function sameMount(a: DataMount, b: DataMount): boolean {
  return a.service === b.service && a.target === b.target && a.source === b.source;
}

export function lossFailure(
  { node, name, journal }: Stack,
  losses: readonly Loss[],
  origin = journal.current?.origin,
): Failure {
  const { hub, env_id, node_id } = node.config;
  const here = `\`tugd accept-loss ${name}\``;
  const command =
    hub && origin === "hub"
      ? `\`tugd accept-loss ${name} --env ${env_id} --node ${node_id}\` (on the node: ${here})`
      : here;
  const remedies = [...new Set(losses.slice(0, LOSSES_TOLD).map(({ remedy }) => remedy))];
  return new Failure(losses.some(({ kind }) => kind === "missing") ? "DATA_MISSING" : "DATA_MOVED", factsOf(losses), {
    remedy: `${remedies.join(" ")} Or, to go on without it this once, run ${command}.`,
  });
}

function factsOf(losses: readonly Loss[]): string {
  const facts = [...new Set(losses.map(({ fact }) => fact))];
  const more = facts.length > LOSSES_TOLD ? [`So it is for ${facts.length - LOSSES_TOLD} more.`] : [];
  return [...facts.slice(0, LOSSES_TOLD), ...more].join(" ");
}

/** What an operator may accept now. */
export function pendingLoss({ node, journal }: Stack): PendingLoss | undefined {
  const { since, deploy, start } = journal.losses;
  const all = [...deploy, ...start];
  if (all.length === 0) return undefined;
  const detail = clipped(node.redactor.redact(factsOf(all)), MAX_DETAIL_CHARS);
  return { id: hashJson([since, keysOf(journal.losses)]).slice(0, 32), detail };
}

/** A disk that takes no writes must not turn the refusal into another failure. */
export async function recordLosses(
  stack: LockedStack,
  found: Partial<Pick<Losses, "deploy" | "start">>,
): Promise<void> {
  const before = stack.journal.losses;
  const after = { ...before, ...found };
  if (hashJson(after) === hashJson(before)) return;
  const since = keysOf(after).join() === keysOf(before).join() ? before.since : stack.node.clock.now();
  await stack.record({ losses: { ...after, since } }).catch(() => undefined);
}

function keysOf({ deploy, start }: Losses): string[] {
  return [...new Set([...deploy, ...start].map(({ kind, mount }) => hashJson([kind, mount])))].sort();
}
