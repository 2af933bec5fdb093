// Once its successor serves, a service may still be called where it no longer is: at its placeholder's address,
// or at one that it could not keep. Those calls are passed on until they end.
import { isIPv4 } from "node:net";
import type { Container, ContainerDetails } from "../../../platform/engine/engine.ts";
import type { Attachment, Caller, Rules } from "../../../platform/engine/traffic/traffic.ts";
import { withdraw } from "./placeholder.ts";
import { addressesOf, counterpart, neighboursOn, removePlaceholders } from "./places.ts";
import { isRoutedByLabels } from "./routing.ts";
import { LEADS_HOME_LABEL } from "./traefik.ts";
import { both, type Ending, rulesName } from "./work.ts";

/** Traefik takes up a change within 2 s, and nothing tells when it has. */
const PROXY_LAG_MS = 2300;
const CALLS_APART_MS = 1000;
/** Another look so soon after one that has found nobody would tell nothing new. */
const RECENT_MS = 500;

export interface Succession {
  readonly service: string;
  readonly networks: readonly string[];
  /** Where the service has been, and where its placeholder is. */
  readonly had: readonly Attachment[];
  readonly placeholder: readonly Attachment[];
  /** Its placeholder, and those that fill gaps among the addresses. */
  readonly placeholders: readonly Container[];
  readonly successors: readonly ContainerDetails[];
  /** These stay as they are. */
  readonly rules?: Pick<Rules, "closed" | "barred" | "kept">;
}

export interface Handed {
  readonly service: string;
  readonly clients: Rules["clients"];
  readonly lost: readonly string[];
  /** Placeholders that are on no network any more. */
  readonly withdrawn: readonly Container[];
  /** Until then a proxy that follows labels may not know. */
  readonly knownAtMs: number;
}

/** Has the successors take all new connections, and withdraws the placeholder. That waits for `before`, if there is one. */
export async function handOver(
  { stack, traffic }: Ending,
  succession: Succession,
  before?: () => Promise<unknown>,
): Promise<Handed> {
  const { service, networks, had, placeholder, placeholders, successors, rules } = succession;
  const neighbours = await neighboursOn(stack, networks);
  const clients = neighbours.filter(({ id }) => !successors.some((successor) => successor.id === id));
  const detours = [...placeholder, ...had]
    .flatMap(({ network, addresses }) =>
      addresses.map((from) => {
        // Over IPv6 a detour would end with its rule. The client then tries the next address of the name.
        const isRefused = !isIPv4(from) && addresses.some(isIPv4);
        return { from, to: (isRefused ? undefined : counterpart(successors[0] ?? {}, network, from)) ?? null };
      }),
    )
    .filter(({ from }) => !addressesOf(neighbours).includes(from));
  const setting = traffic.setRules(rulesName(stack.name, service), {
    ...rules,
    clients,
    detours,
    whileRunning: successors,
  });
  if (before) await setting.then(before);
  const withdrawn = await both(withdraw(stack, placeholders), setting);
  const lost = detours.map(({ from }) => from);
  const leadsHome = placeholders.some(({ labels }) => LEADS_HOME_LABEL in labels);
  const unrouted = leadsHome ? addressesOf([{ attachments: placeholder }]) : [];
  const mayBeMisled = successors.some(isRoutedByLabels) && lost.some((address) => !unrouted.includes(address));
  // A proxy learns of it only when it ends.
  if (mayBeMisled) await removePlaceholders(stack, service, withdrawn.splice(0));
  const knownAtMs = stack.node.clock.elapsed() + (mayBeMisled ? PROXY_LAG_MS : 0);
  return { service, clients, lost, withdrawn, knownAtMs };
}

/**
 * Removes the placeholders, and waits until nobody calls a lost address any more, and for `meanwhile`.
 * Gives the ids of those who still call when the time is up.
 */
export async function awaitForgotten(
  work: Ending,
  { service, clients, lost, withdrawn, knownAtMs }: Handed,
  { limitMs, meanwhile }: { limitMs: number; meanwhile?: Promise<void> },
): Promise<string[]> {
  const { stack, traffic, signal } = work;
  const { clock } = stack.node;
  const sleepUntil = async (atMs: number): Promise<void> => {
    if (atMs > clock.elapsed()) await clock.sleep(atMs - clock.elapsed(), signal);
  };
  const look = async (atMs: number): Promise<{ callers: Caller[]; atMs: number }> => {
    await sleepUntil(atMs);
    const callers = lost.length > 0 ? await traffic.callers(rulesName(stack.name, service), clients, lost) : [];
    return { callers, atMs: clock.elapsed() };
  };
  const callsOf = (callers: readonly Caller[], id: string): number => callers.find((one) => one.id === id)?.calls ?? 0;
  const first = removePlaceholders(stack, service, withdrawn).then(() => look(knownAtMs));
  let last = await both(first, meanwhile ?? first);
  const untilMs = clock.elapsed() + limitMs;
  // Those who were calling as the placeholder went have had no time to learn of it.
  let wereCalling = last.callers.some(({ calls, waiting }) => waiting || calls > 0);
  if (!wereCalling && clock.elapsed() - last.atMs < RECENT_MS) return [];
  for (; ; wereCalling = true) {
    const now = await look(wereCalling ? last.atMs + CALLS_APART_MS : 0);
    const calling = now.callers.filter(({ id, calls, waiting }) => waiting || calls > callsOf(last.callers, id));
    if (calling.length === 0 || (wereCalling && clock.elapsed() >= untilMs)) return calling.map(({ id }) => id);
    last = now;
  }
}
