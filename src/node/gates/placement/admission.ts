import { toFailure } from "../../../core/failure.ts";
import type { Http } from "../../../platform/http/http.ts";
import { Refusal } from "../../../platform/hub/authority.ts";
import { isExcluded, ownersOf } from "../../../protocol/placement/ownership.ts";
import { excludedRefusal, refusal, unlistedRefusal } from "../../../protocol/placement/refusals.ts";
import { type Admission, type Admitted, admitAll, type StartPurpose } from "../../stack/gates.ts";
import { clearPermit, grantPermit, usablePermit } from "../../stack/state/restart-permit.ts";
import { type Enforcer, enforcerOf, type Host } from "./enforcer.ts";
import { withReservation } from "./reservation.ts";
import { pinContainers } from "./state.ts";

/** A restart that can do without the authority does not wait long for it. */
const RESTART_TIMEOUT_MS = 3000;

/** No reservation, no start; except to restart what was admitted in this boot. */
export function admissionOf(host: Host, http: Http): Admission {
  const enforcer = enforcerOf(host, http);
  if (!enforcer) return admitAll;
  return {
    admit: (stack, purpose, start) => admit(enforcer, stack, purpose, start),
    async foresee(stack) {
      const { plan } = await enforcer.authority.list();
      const against = unlistedRefusal(plan, enforcer.nodeId) ?? excludedRefusal(plan, stack, enforcer.nodeId);
      if (against) throw against;
      return { singleOwner: ownersOf(plan, stack)?.length === 1 };
    },
    stopped: (stack) => clearPermit(host, stack),
  };
}

async function admit<T>(
  enforcer: Enforcer,
  stack: string,
  purpose: StartPurpose,
  start: (admitted: Admitted) => Promise<T>,
): Promise<T> {
  const permit = purpose === "heal" || purpose === "recover" ? await usablePermit(enforcer.host, stack) : undefined;
  let started = false;
  const begin = async (admitted: Admitted): Promise<T> => {
    started = true;
    // Compose starts a container that it does not have to recreate with the restart policy that it has.
    if (admitted.placed) await pinContainers(enforcer.host, stack);
    return start(admitted);
  };
  try {
    return await withReservation(enforcer, { service: stack, timeoutMs: permit && RESTART_TIMEOUT_MS }, async () => {
      const owners = await ownersNow(enforcer, stack);
      const placed = owners !== undefined;
      await grantPermit(enforcer.host, stack, placed);
      return begin({ placed, singleOwner: owners?.length === 1 });
    });
  } catch (error) {
    if (started || !permit || !(await mayGoOn(enforcer, stack, error))) throw error;
    enforcer.host.log.warn(`Restarting it as admitted earlier in this boot: ${toFailure(error).message}`, { stack });
    return begin({ placed: permit.placed });
  }
}

/** Read under the reservation, when no save can change the answer. */
async function ownersNow({ authority, nodeId }: Enforcer, stack: string): Promise<string[] | undefined> {
  const { plan } = await authority.list();
  if (!isExcluded(plan, stack, nodeId)) return ownersOf(plan, stack);
  throw refusal(
    `The authority reserved ${stack} for node ${nodeId}, but its plan excludes that node.`,
    "Check the plan.",
  );
}

/**
 * While the restart permit is set this node answers `running: true`, so no other can have been given the stack. Only a
 * refusal that is known to be about this node's right to it holds a restart back, not another node's outage.
 */
async function mayGoOn({ authority, nodeId }: Enforcer, stack: string, error: unknown): Promise<boolean> {
  if (!(error instanceof Refusal) || error.graded) return toFailure(error).temporary;
  const listing = await authority.list().catch(() => undefined);
  return listing !== undefined && !isExcluded(listing.plan, stack, nodeId);
}
