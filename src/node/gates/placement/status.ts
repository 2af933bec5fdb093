import { toFailure } from "../../../core/failure.ts";
import type { Listing } from "../../../protocol/placement/authority.ts";
import { isExcluded, isRegistered, stacksOf } from "../../../protocol/placement/ownership.ts";
import { listStacks } from "../../stack/state/paths.ts";
import { type MirrorEntry, peekMirror } from "../../stack/state/reservations.ts";
import { usablePermit } from "../../stack/state/restart-permit.ts";
import type { Enforcer } from "./enforcer.ts";

const AUTHORITY_WAIT_MS = 3000;

/** What `tugd status` says of placement. It leaves out the tokens. */
export interface PlacementStatus {
  readonly coordinator_url: string;
  /** null when the authority could not be read. */
  readonly revision: number | null;
  /** The stacks that the plan gives to this node. */
  readonly placed_here: string[];
  readonly reservations: Omit<MirrorEntry, "token">[];
  readonly disagreements: string[];
  /** What could not be read. */
  readonly problems: string[];
}

export async function placementStatus(enforcer: Enforcer): Promise<PlacementStatus> {
  const { host, authority, config, nodeId } = enforcer;
  const problems: string[] = [];
  const note = (error: unknown): undefined => void problems.push(host.redactor.redact(toFailure(error).message));
  const limit = AbortSignal.timeout(AUTHORITY_WAIT_MS);
  const listing = await authority
    .list(limit)
    .catch((error) => (limit.aborted ? void problems.push("The placement authority did not answer.") : note(error)));
  const mirror = await peekMirror(host.disk, host.stateDir).catch(note);
  return {
    coordinator_url: config.coordinator_url,
    revision: listing?.plan.revision ?? null,
    placed_here: listing ? stacksOf(listing.plan, nodeId) : [],
    reservations: (mirror ?? []).map(({ token, ...entry }) => entry),
    disagreements: listing
      ? [...reservationDisagreements(listing, mirror ?? [], nodeId), ...(await planDisagreements(enforcer, listing))]
      : [],
    problems,
  };
}

function reservationDisagreements({ activations }: Listing, mirror: readonly MirrorEntry[], nodeId: string): string[] {
  const listed = activations.filter(({ node }) => node === nodeId);
  const unmirrored = listed.filter(
    ({ service, token }) => !mirror.some((entry) => entry.service === service && (entry.token ?? token) === token),
  );
  const unlisted = mirror.filter((entry) => entry.token && !listed.some(({ token }) => token === entry.token));
  return [
    ...unmirrored.map(({ service }) => `The authority lists a reservation of ${service} that the mirror lacks.`),
    ...unlisted.map(({ service }) => `The mirror has a reservation of ${service} that the authority does not list.`),
  ];
}

async function planDisagreements({ host, nodeId }: Enforcer, { plan }: Listing): Promise<string[]> {
  const found = isRegistered(plan, nodeId) ? [] : ["The plan does not list this node, so nothing can start here."];
  for (const name of await listStacks(host.disk, host.stateDir)) {
    if (isExcluded(plan, name, nodeId) && (await usablePermit(host, name))) {
      found.push(`${name} was admitted here, but the plan now gives it to others.`);
    }
  }
  return found;
}

export function describePlacement({ coordinator_url, revision, placed_here, ...rest }: PlacementStatus): string {
  const plan =
    revision === null ? "" : `, revision ${revision}, which places ${placed_here.join(", ") || "nothing"} here`;
  return [
    `Placement: ${coordinator_url}${plan}.`,
    ...rest.reservations.map(
      ({ service, state, since, pid, boot_id }) =>
        `  Reservation of ${service}: ${state}, asked at ${since} by process ${pid} of boot ${boot_id}.`,
    ),
    ...rest.disagreements.map((text) => `  Disagreement: ${text}`),
    ...rest.problems.map((text) => `  ${text}`),
  ].join("\n");
}
