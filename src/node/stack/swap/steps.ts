// What the deploy, the repair and the plan ask of this folder. It is loaded only for containers that something can reach.
import { DRAIN_S } from "../../../bundle/manifest.ts";
import { isFailure } from "../../../core/failure.ts";
import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import { isGood, membersOf } from "../health/findings.ts";
import { type Observed, runOf } from "../health/runs.ts";
import { isUnlabelled } from "../health/unlabelled.ts";
import { awaitHealth, restartCounts } from "../health/watch.ts";
import { hostsOf } from "../prepare/render/compose-model.ts";
import { SpareFailure } from "../result.ts";
import type { LockedStack } from "../stack.ts";
import { appliedRelease } from "../state/journal.ts";
import { withDependencies } from "../steps/dependencies.ts";
import { finishedOf, type Starting } from "../steps/start.ts";
import { readStartFile } from "../steps/start-file.ts";
import { findChanges } from "./changes.ts";
import { listens, mayHaveClients } from "./choose.ts";
import { dismiss, helperOf } from "./helper.ts";
import { replaceInTurn, type Turns } from "./in-turn.ts";
import { fillGaps } from "./keep-places.ts";
import { addressesOf, membersOn, networksOf, readNetworks } from "./places.ts";
import { rememberersOf } from "./remembered.ts";
import { inspectSpares } from "./spare.ts";
import { endSwap } from "./swap.ts";
import { fixedAddresses } from "./ways.ts";
import { type Change, type Ending, membersNow, recordSwap, swapOf, type Work } from "./work.ts";

async function withTraffic<T>(
  stack: LockedStack,
  { signal, helper }: Pick<Starting, "signal" | "helper">,
  act: (work: Ending) => Promise<T>,
): Promise<T> {
  const traffic = helper ?? (await helperOf(stack));
  try {
    return await act({ stack, traffic, signal });
  } finally {
    const dismissed = dismiss(stack, traffic);
    // The deploy that lent it goes on meanwhile, and waits for that at its end.
    if (!helper) await dismissed;
  }
}

async function withWork<T>(
  stack: LockedStack,
  starting: Starting,
  before: readonly ContainerDetails[],
  act: (work: Work) => Promise<T>,
): Promise<T> {
  const { release, admitted } = starting;
  const { intent } = stack.journal;
  const settings = {
    release,
    model: await readStartFile(stack, release),
    // No client is there to be spared, and a drain would wait for connections that stand still.
    singleOwner: stack.journal.seal !== undefined || (admitted.singleOwner ?? admitted.placed),
    mayHoldPorts: intent?.kind === "deploy" && intent.only_node === true,
    drainMs: (release.manifest.drain_s ?? DRAIN_S) * 1000,
    restartsBefore: restartCounts(before),
  };
  return withTraffic(stack, starting, (ending) => act({ ...ending, ...settings }));
}

/** Removes the spares, placeholders and rules of every swap that the journal knows. */
export function endEverySwap(stack: LockedStack, signal: AbortSignal): Promise<void> {
  return withTraffic(stack, { signal }, (ending) => endAll(ending));
}

async function endAll(work: Ending, goesOn = (_service: string): boolean => false): Promise<void> {
  for (const service of Object.keys(work.stack.journal.swaps)) if (!goesOn(service)) await endSwap(work, service);
}

/**
 * Replaces those of `services` that have clients, so that these notice as little as possible.
 * Gives the services that Compose has yet to bring up.
 */
export function replaceServing(
  stack: LockedStack,
  starting: Starting,
  services: readonly string[],
  before: readonly Observed[],
): Promise<readonly string[]> {
  return withWork(stack, starting, before, async (work) => {
    const serving = await sparesThatServe(work, services);
    await endAll(work, (service) => serving.includes(service));
    const { intent } = stack.journal;
    const isRestoring = intent?.kind === "deploy" && intent.step === "restore";
    const applied = appliedRelease(stack.journal);
    // A release that never was healthy has no clients to spare, and is nothing to stay with.
    if (!applied && !isRestoring) return endAll(work).then(() => services);
    const { changes, due } = await findChanges(work, services, before, serving);
    try {
      await replaceInTurn(work, changes, { services, due, earlier: before.map(runOf) });
      return leftToCompose(work, services, due);
    } catch (error) {
      if (!isFailure(error, "UNHEALTHY", "START_FAILED")) throw error;
      const rollsBack = work.release.manifest.auto_rollback || error instanceof SpareFailure;
      const goesBack = rollsBack && !isRestoring && applied?.release !== work.release.id;
      // The spare of a container that has failed serves on, until the old release runs again.
      await endAll(work, (service) => goesBack && swapOf(stack, service)?.step === "replace");
      if (goesBack) throw error;
      stack.log.warn(`${error.message} Compose replaces the rest.`);
      return services;
    }
  });
}

/** Restarts those of `services` that have clients, each behind a spare where it can. Gives the others. */
export function restartServing(
  stack: LockedStack,
  starting: Starting,
  services: readonly string[],
  before: readonly Observed[],
): Promise<readonly string[]> {
  return withWork(stack, starting, before, async (work) => {
    await endAll(work);
    const running = before.filter(({ state, id }) => state === "running" && !isUnlabelled(stack.journal, id));
    const changes: Change[] = [];
    for (const service of appliedRelease(stack.journal) ? services : []) {
      const [member] = membersOf(running, service);
      if (member && (await mayHaveClients(work, member)))
        changes.push({ service, how: "restart", ids: membersOf(before, service).map(({ id }) => id) });
    }
    const all = [...new Set(running.map(({ service }) => service))];
    const turns = { services: all, earlier: running.map(runOf) };
    await restartInTurn(work, changes, turns);
    return services.filter((service) => !changes.some((change) => change.service === service));
  });
}

/** A restart has no release to go back to, so no spare is left serving when one fails. */
async function restartInTurn(work: Work, changes: readonly Change[], turns: Omit<Turns, "due">): Promise<void> {
  try {
    await replaceInTurn(work, changes, { ...turns, due: new Set() });
  } catch (error) {
    if (isFailure(error, "UNHEALTHY", "START_FAILED")) await endAll(work);
    throw error;
  }
}

/** Compose 2 recreates what depends on a service that it recreates, so it is given no more than it needs. */
function leftToCompose({ model, release }: Work, services: readonly string[], due: ReadonlySet<string>): string[] {
  const follows = (service: string): boolean => {
    const definition = model.services[service] ?? {};
    const restarts = Object.entries(definition.depends_on ?? {}).some(([on, { restart }]) => restart && due.has(on));
    return restarts || hostsOf(definition).length > 0;
  };
  const needed = withDependencies(release, [...due, ...services.filter(follows)]);
  return services.filter((service) => needed.includes(service));
}

/** The services whose interrupted swap can go on. Any other is ended, and begun anew if there is cause. */
async function sparesThatServe({ stack, release }: Work, services: readonly string[]): Promise<string[]> {
  const serving: string[] = [];
  for (const service of services) {
    const swap = swapOf(stack, service);
    if (swap?.step !== "replace" && !(swap?.step === "drain" && swap.release === release.id)) continue;
    const { all, running } = await inspectSpares(stack, service);
    if (all.length > 0 && running.length === all.length) serving.push(service);
  }
  return serving;
}

export interface Start {
  readonly services: readonly string[];
  readonly before: readonly ContainerDetails[];
  up(): Promise<void>;
}

/** Runs `up` so that services which were down get their addresses back, and restarts who remembers one that is lost. */
export function keepingAddresses(
  stack: LockedStack,
  starting: Starting,
  { services, before, up }: Start,
): Promise<void> {
  return withWork(stack, starting, before, async (work) => {
    const { release, model, signal, restartsBefore } = work;
    const running = before.filter(({ state }) => state === "running");
    const known = services.map((service) => {
      const members = membersOf(running, service);
      const noted = Object.hasOwn(stack.journal.addresses, service) ? stack.journal.addresses[service] : [];
      const attachments = members.length > 0 ? members.flatMap((member) => member.attachments ?? []) : noted;
      return { service, isDown: members.length === 0, places: [{ attachments }] };
    });
    const down = known.filter(({ isDown, places }) => isDown && addressesOf(places).length > 0);
    const places = down.flatMap((one) => one.places);
    const isFixed = services.some((service) => fixedAddresses(model.services[service] ?? {}).length > 0);
    const networks = isFixed ? [] : await readNetworks(stack, networksOf(places));
    const owner = (await membersOn(stack, networks)).length > 0 ? down[0]?.service : undefined;
    // A full disk must not keep a service from being repaired.
    const fills = owner && (await recordSwap(stack, owner, { step: "hold" }).catch(() => undefined));
    try {
      if (fills) await fillGaps(stack, owner, { networks, places });
      await up();
    } finally {
      if (fills) await endSwap(work, owner);
    }

    const restarts: Change[] = [];
    for (const { service, places } of known) {
      const [addresses, members] = [addressesOf(places), await membersNow(stack, service)];
      if (addresses.every((address) => addressesOf(members).includes(address))) continue;
      const found = await rememberersOf(work, service, { addresses, callers: [], earlier: running.map(runOf) });
      if (found.length === 0) continue;
      const expected = { release, finished: finishedOf(stack, release), restartsBefore };
      if (!(await awaitHealth(stack, expected, signal, { only: [service] })).every(isGood)) continue;
      // Nobody remembers the address of a service that only makes calls.
      const serves = members[0] && (members[0].exposes || (await listens(work, members[0])));
      if (serves) restarts.push(...found.filter((one) => !restarts.some((other) => other.service === one.service)));
    }
    const turns = { services: restarts.map(({ service }) => service), earlier: [] };
    await restartInTurn(work, restarts, turns);
  });
}
