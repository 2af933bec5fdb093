// The losses for which a start was refused, and how an operator is told of them.
import { hashJson } from "../../../core/canonical-json.ts";
import { Failure } from "../../../core/failure.ts";
import { clipped } from "../../../core/text.ts";
import type { PendingLoss } from "../../../protocol/checkin.ts";
import { mapValues } from "../prepare/render/compose-model.ts";
import type { LockedStack, Stack } from "../stack.ts";
import { type DataMount, type Loss, type Losses, NO_LOSSES } from "../state/data-notes.ts";
import { appliedRelease, type Journal } from "../state/journal.ts";
import { readRelease } from "../state/release-record.ts";
import { withDependencies } from "../steps/dependencies.ts";
import { type Absence, NO_IDENTITY } from "./guards/missing-data.ts";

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

// An operator's yes to starting without data. It holds for the losses that were named, and once.

/** False if `id` does not name the losses that are pending now. */
export async function acceptLoss(stack: LockedStack, id: string): Promise<boolean> {
  const { journal, log } = stack;
  const pending = pendingLoss(stack);
  if (pending?.id !== id) return false;
  const losses = [...journal.losses.deploy, ...journal.losses.start];
  const lost = new Set(losses.filter(({ kind }) => kind === "missing").map(({ mount }) => mount.source));
  // A loss that only the hub knew of has no entry in `sightings` to reset, so it is listed as accepted.
  const wasSeen = ({ source }: DataMount): boolean =>
    journal.sightings?.some((last) => last.source === source) ?? false;
  const left = losses.filter(({ kind, mount }) => kind === "left" || !wasSeen(mount)).map(({ mount }) => mount);
  await stack.record({
    ...(await jobsAgain(stack, lost)),
    sightings: (journal.sightings ?? []).map((last) =>
      lost.has(last.source) ? { source: last.source, content: "empty", identity: NO_IDENTITY } : last,
    ),
    losses: { ...NO_LOSSES, accepted: [...journal.losses.accepted, ...left] },
    attempt: journal.attempt && { ...journal.attempt, wait_ms: 0 },
    repairs: {},
  });
  log.warn(`An operator accepted this loss: ${pending.detail}`);
  return true;
}

/** What a job did to the lost data, such as making its tables, is lost with it. */
async function jobsAgain({ node, paths, journal }: LockedStack, lost: ReadonlySet<string>): Promise<Partial<Journal>> {
  const applied = appliedRelease(journal);
  const release = applied && (await readRelease(node.disk, paths, applied.release).catch(() => undefined));
  if (!applied || !release) return {};
  const emptied = journal.mounts.filter(({ source }) => lost.has(source)).map(({ service }) => service);
  const jobs = release.manifest.jobs.filter((job) =>
    withDependencies(release, [job]).some((name) => emptied.includes(name)),
  );
  if (jobs.length === 0) return {};
  const finished = mapValues(journal.finished, (names) => names.filter((name) => !jobs.includes(name)));
  // A deploy that is under way, or was refused for this loss, runs its own.
  if (journal.intent || journal.losses.deploy.length > 0) return { finished };
  const started_at = node.clock.now();
  return { finished, intent: { ...applied, kind: "deploy", step: "jobs", started_at, order: "", gated: false } };
}
