// Replaces the services that have clients one at a time, each after what it depends on. Compose alone would stop
// them all first, and they could trade addresses.
import { toFailure } from "../../../core/failure.ts";
import { RulesRefused } from "../../../platform/engine/traffic/traffic.ts";
import { completedServices, isGood, membersOf } from "../health/findings.ts";
import { awaitHealth } from "../health/watch.ts";
import { unhealthy } from "../steps/compose-up.ts";
import { withDependencies } from "../steps/dependencies.ts";
import { finishedOf, recordFinished } from "../steps/start.ts";
import { stopForNow } from "../steps/stopped.ts";
import { type Choice, chooseWays, mayHaveClients } from "./choose.ts";
import { holdAndReplace } from "./hold.ts";
import { addressesOf, inspectRunning } from "./places.ts";
import { rememberersOf } from "./remembered.ts";
import { awaitSpares } from "./spare.ts";
import { beginSwap, endSwap, readyForSwap, swapReplicas } from "./swap.ts";
import { describeWay, type Way } from "./ways.ts";
import { both, bringUp, type Change, membersNow, swapOf, type Work } from "./work.ts";

export interface Turns {
  /** Those that may be started. */
  readonly services: readonly string[];
  /** Those of them that do not run as the release wants. A service leaves it once it does. */
  readonly due: Set<string>;
  /** The runs from before this piece of work. Only they can remember what it changes. */
  readonly earlier: readonly string[];
}

/** The pending changes that wait for no other. */
export function nextLevel({ release }: Pick<Work, "release">, pending: readonly Change[]): Change[] {
  return pending.filter(({ service }) =>
    withDependencies(release, [service]).every(
      (need) => need === service || !pending.some((one) => one.service === need),
    ),
  );
}

export async function replaceInTurn(work: Work, changes: readonly Change[], turns: Turns): Promise<void> {
  const { stack, release, model } = work;
  let pending = [...changes];
  while (pending.length > 0) {
    const level = nextLevel(work, pending);
    pending = pending.filter((change) => !level.includes(change));
    await startDependencies(work, level, [...level, ...pending], turns);
    const choices = await choose(work, level);
    const swapped = await startSpares(work, level, pending, choices);
    for (const change of [...swapped, ...level.filter((one) => !swapped.includes(one))]) {
      const { service } = change;
      const members = await membersNow(stack, service);
      const addresses = addressesOf([...members, ...(swapOf(stack, service)?.places ?? [])]);
      const callers = await replace(work, change, () =>
        swapped.includes(change)
          ? swapReplicas(work, change, members)
          : holdAndReplace(work, change, choices.get(service)).then(() => []),
      );
      turns.due.delete(service);
      // While the rules are there, those who still call an address that the service has lost reach it.
      const restarts = await rememberersOf(work, service, { addresses, callers, earlier: turns.earlier });
      const isNew = ({ service: other }: Change): boolean => turns.services.includes(other) && !turns.due.has(other);
      await replaceInTurn(work, restarts.filter(isNew), { ...turns, earlier: [] });
      await endSwap(work, service);
    }
    // Compose does this only for services that it is given together.
    for (const service of turns.services.filter((name) => !turns.due.has(name) && name in release.services)) {
      const needs = model.services[service]?.depends_on ?? {};
      if (!level.some((change) => change.how === "recreate" && needs[change.service]?.restart === true)) continue;
      const running = (await membersNow(stack, service)).filter(({ state }) => state === "running");
      turns.due.add(service);
      if (running[0] && (await mayHaveClients(work, running[0])))
        pending.push({ service, how: "restart", ids: running.map(({ id }) => id) });
      else for (const member of running) await stopForNow(stack, member);
    }
  }
}

/** Brings up what the level depends on and has no clients, and waits for what Compose would wait for. */
async function startDependencies(
  work: Work,
  level: readonly Change[],
  pending: readonly Change[],
  { services, due }: Turns,
): Promise<void> {
  const { stack, release, model, restartsBefore, signal } = work;
  const names = level.filter(({ how }) => how === "recreate").map(({ service }) => service);
  const newcomers = names.length > 0 ? await newcomersBefore(work, pending, due) : [];
  const needs = withDependencies(release, [...names, ...newcomers]).filter(
    (name) => services.includes(name) && !names.includes(name) && !finishedOf(stack, release).includes(name),
  );
  const starting = needs.filter((name) => due.has(name));
  const awaited = (by: readonly string[]): string[] =>
    by
      .flatMap((name) => Object.entries(model.services[name]?.depends_on ?? {}))
      .filter(([name, { condition = "service_started" }]) => needs.includes(name) && condition !== "service_started")
      .map(([name]) => name);
  const wait = async (only: readonly string[]): Promise<void> => {
    if (only.length === 0) return;
    const expected = { release, finished: finishedOf(stack, release), restartsBefore };
    const findings = await awaitHealth(stack, expected, signal, { only });
    if (!findings.every(isGood)) throw await unhealthy(stack, findings);
    await recordFinished(stack, release, completedServices(findings));
  };
  if (starting.length > 0) {
    await wait(awaited(starting).filter((name) => !starting.includes(name)));
    await bringUp(work, starting, "update");
    for (const name of starting) due.delete(name);
  }
  await wait(awaited([...names, ...starting]));
}

/**
 * A spare may need a new service without saying so in `depends_on`. But where a service is dropped too, the new one
 * may be that under another name, and must not run beside it.
 */
async function newcomersBefore(
  { stack, release }: Work,
  pending: readonly Change[],
  due: Turns["due"],
): Promise<string[]> {
  const free = [...due].filter(
    (name) => !withDependencies(release, [name]).some((need) => pending.some(({ service }) => service === need)),
  );
  if (free.length === 0) return [];
  const containers = (await stack.node.engine.containers(stack.name)).filter(({ oneOff }) => !oneOff);
  if (containers.some(({ service, state }) => state === "running" && !(service in release.services))) return [];
  return free.filter((name) => membersOf(containers, name).length === 0);
}

/** A swap that is already under way needs no choice. */
async function choose(work: Work, level: readonly Change[]): Promise<Map<string, Choice>> {
  const fresh = level.filter(({ service }) => !swapOf(work.stack, service));
  const running = await Promise.all(fresh.map(({ ids }) => inspectRunning(work.stack, ids)));
  const members = fresh.flatMap(({ service }, at) => {
    const own = membersOf(running[at] ?? [], service);
    return own.length > 0 ? [[service, own] as const] : [];
  });
  const choices = await chooseWays(work, new Map(members));
  for (const [service, choice] of choices) await tell(work, service, choice);
  return choices;
}

async function tell({ stack }: Work, service: string, way: Way): Promise<void> {
  const note = describeWay(service, way);
  if (!way.fellBack) return stack.log.debug(note);
  stack.log.warn(note);
  const { swap_notes } = stack.journal;
  if (!swap_notes.includes(note)) await stack.record({ swap_notes: [...swap_notes, note] }).catch(() => undefined);
}

/** All of a level's spares prove themselves before any service of it is touched. Gives the changes that have theirs. */
async function startSpares(
  work: Work,
  level: readonly Change[],
  later: readonly Change[],
  choices: Map<string, Choice>,
): Promise<Change[]> {
  const { stack, release } = work;
  for (const change of level) {
    const { service } = change;
    const choice = choices.get(service);
    if (choice?.way !== "swap") continue;
    const reason = await beginSwap(work, change, choice).catch(refusal);
    if (reason === undefined) continue;
    await endSwap(work, service);
    choices.set(service, { ...choice, way: "hold", reason });
    await tell(work, service, { way: "hold", reason, fellBack: true });
  }
  const swapped = level.filter(({ service }) => swapOf(stack, service));
  for (const { service } of swapped) {
    const swap = swapOf(stack, service);
    // A page may need the new version of another service. It is then checked only once all are in place.
    const verifies = [...level, ...later].every((other) =>
      withDependencies(release, [other.service]).includes(service),
    );
    if (swap?.step === "spare")
      await both(awaitSpares(work, service, { ports: swap.ports, verifies }), readyForSwap(work, service));
  }
  return swapped;
}

function refusal(error: unknown): string {
  if (error instanceof RulesRefused) return error.message;
  throw toFailure(error);
}

/** Gives the ids of the containers that go on calling an address which the service no longer has. */
async function replace(work: Work, change: Change, withRules: () => Promise<string[]>): Promise<string[]> {
  try {
    return await withRules();
  } catch (error) {
    await tell(work, change.service, { way: "replace", reason: refusal(error), fellBack: true });
    await endSwap(work, change.service);
    await holdAndReplace(work, change, undefined);
    return [];
  }
}
