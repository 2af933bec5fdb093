// The door to ../swap, whose code is loaded only for containers that something can reach.
import { hashJson } from "../../../core/canonical-json.ts";
import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import { membersOf } from "../health/findings.ts";
import type { Observed } from "../health/runs.ts";
import { inspectStack } from "../health/watch.ts";
import type { LockedStack } from "../stack.ts";
import type { Journal } from "../state/journal.ts";
import { composeUp, type UpRequest } from "./compose-up.ts";
import type { Starting } from "./start.ts";

const hasAddress = ({ attachments = [], oneOff }: ContainerDetails): boolean =>
  !oneOff && attachments.some(({ addresses }) => addresses.length > 0);

export function hasSwaps({ swaps }: Journal): boolean {
  return Object.keys(swaps).length > 0;
}

interface Replaced {
  /** As they are afterwards. */
  readonly containers: readonly Observed[];
  /** The services that are left to Compose. */
  readonly rest: readonly string[];
  /** Nothing can reach any of the containers. */
  readonly areSecluded?: boolean;
}

/** Swaps or holds those of `services` that have clients. */
export async function replaceInUse(
  stack: LockedStack,
  starting: Starting,
  services: readonly string[],
  before: readonly Observed[],
): Promise<Replaced> {
  if (!hasSwaps(stack.journal) && (await noneIsReached(stack, starting, before)))
    return { containers: before, rest: services, areSecluded: true };
  const { replaceServing } = await import("../swap/steps.ts");
  const left = await replaceServing(stack, starting, services, before);
  return { containers: await inspectStack(stack), rest: left };
}

async function noneIsReached(stack: LockedStack, { release }: Starting, all: readonly Observed[]): Promise<boolean> {
  const some = all.filter(hasAddress);
  return some.length === 0 || (await import("../swap/secluded.ts")).areSecluded(stack, release, some);
}

/** The same for a restart of `starting.services`. Gives those that are yet to be restarted. */
export async function restartInUse(
  stack: LockedStack,
  starting: Starting & { readonly services: readonly string[] },
  before: readonly Observed[],
): Promise<readonly string[]> {
  if (!hasSwaps(stack.journal) && !before.some(hasAddress)) return starting.services;
  return (await import("../swap/steps.ts")).restartServing(stack, starting, starting.services, before);
}

/** `compose up`, after which no container is left remembering an address that a service has lost. */
export async function upInPlace(
  stack: LockedStack,
  starting: Starting,
  request: UpRequest & Pick<Replaced, "areSecluded">,
): Promise<void> {
  const { services, before, areSecluded = !before.some(hasAddress) } = request;
  const up = (): Promise<void> => composeUp(stack, request);
  const hasLostAddress = (name: string): boolean =>
    Object.hasOwn(stack.journal.addresses, name) && !membersOf(before, name).some(hasAddress);
  if (areSecluded && !services.some(hasLostAddress)) return up();
  const { keepingAddresses } = await import("../swap/steps.ts");
  await keepingAddresses(stack, starting, { services, before, up });
}

/** The engine forgets a container's addresses when it stops, and a repair is to give them back. */
export async function noteAddresses(stack: LockedStack, containers: readonly ContainerDetails[]): Promise<void> {
  const addresses: Journal["addresses"] = {};
  for (const service of new Set(containers.map((container) => container.service))) {
    const running = containers.filter((container) => container.service === service && hasAddress(container));
    const attachments = running.flatMap((member) => member.attachments ?? []).map((one) => ({ ...one, aliases: [] }));
    const noted = Object.hasOwn(stack.journal.addresses, service) ? stack.journal.addresses[service] : undefined;
    const known = running.length > 0 ? attachments : noted;
    if (known) addresses[service] = known;
  }
  // A full disk must not fail a release that is healthy.
  if (hashJson(addresses) !== hashJson(stack.journal.addresses))
    await stack.record({ addresses }).catch(() => undefined);
}

async function likelyHelper(stack: LockedStack): Promise<Starting["helper"]> {
  if (Object.keys(stack.journal.addresses).length === 0) return undefined;
  return (await import("../swap/helper.ts")).likelyHelper(stack);
}

/** Has the helper for a deploy's swaps begin to start, if there may well be any. */
export async function helperAhead(stack: LockedStack): Promise<Starting["helper"]> {
  const helper = await likelyHelper(stack);
  void helper?.prepare();
  return helper;
}

/** Ends a helper that was started ahead: `known`, or else one that a deploy left when it was killed. */
export async function endHelper(stack: LockedStack, known?: Starting["helper"]): Promise<void> {
  const helper = known ?? (await likelyHelper(stack));
  if (helper) await (await import("../swap/helper.ts")).dismiss(stack, helper);
}

export async function endSeal(stack: LockedStack): Promise<void> {
  if (stack.journal.seal) await (await import("../swap/seal.ts")).unseal(stack);
}

export async function endSwaps(stack: LockedStack, signal: AbortSignal): Promise<void> {
  if (hasSwaps(stack.journal)) await (await import("../swap/steps.ts")).endEverySwap(stack, signal);
}
