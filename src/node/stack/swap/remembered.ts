// nginx looks a name up once, and others keep the answer for minutes. Where a service could not keep its address,
// they are restarted.
import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import { runOf } from "../health/runs.ts";
import { passesOn } from "./choose.ts";
import { addressesOf, neighboursOn, networksOf } from "./places.ts";
import { type Change, membersNow, type Work } from "./work.ts";

export interface Move {
  /** What the service had before. */
  readonly addresses: readonly string[];
  /** The ids of containers that were seen to call one that it has lost. */
  readonly callers: readonly string[];
  /** The runs that can remember it. */
  readonly earlier: readonly string[];
}

export async function rememberersOf(work: Work, service: string, move: Move): Promise<Change[]> {
  const { stack, traffic, release } = work;
  const members = (await membersNow(stack, service)).filter(({ state }) => state === "running");
  const lost = move.addresses.filter((address) => !addressesOf(members).includes(address));
  if (members.length === 0 || (lost.length === 0 && move.callers.length === 0)) return [];
  const remembers = async (other: ContainerDetails): Promise<boolean> => {
    if (move.callers.includes(other.id)) return true;
    if (lost.length === 0 || !(other.exposes || other.bindings?.length)) return false;
    const record = other.project === stack.name ? release.services[other.service] : undefined;
    if (record?.depends_on.includes(service)) return true;
    // A database that has merely been called from that address is not restarted on a guess.
    if (record?.writes_data) return false;
    const { neighbours } = await traffic.listening(other);
    const talked = lost.some((address) => neighbours.includes(address));
    return talked && passesOn(other, { stack: stack.name, release, service }, talked);
  };
  const ids = new Map<string, string[]>();
  for (const other of await neighboursOn(stack, networksOf(members))) {
    const isOurs = other.project === stack.name;
    if (isOurs && (other.oneOff || other.service === service || !move.earlier.includes(runOf(other)))) continue;
    if (!(await remembers(other))) continue;
    const restarts = isOurs && !release.manifest.no_heal.includes(other.service);
    if (restarts) ids.set(other.service, [...(ids.get(other.service) ?? []), other.id]);
    const consequence = restarts ? "so it is restarted" : "and is not tugd's to restart";
    stack.log.warn(`${other.name} may remember an address that ${service} no longer has, ${consequence}.`);
  }
  return [...ids].map(([name, own]) => ({ service: name, how: "restart", ids: own }));
}
