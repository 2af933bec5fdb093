// The gate of a hub that was started from a backup: nothing of its specs takes effect until an admin accepts them.
// The gates in `desired.ts` judge one stack as its specs are derived. This one stands behind them all, where specs
// leave the hub, because the specs that it must stop were derived before the backup.
import { Failure } from "../../core/failure.ts";
import type { Caller } from "../auth/caller.ts";
import type { Route } from "../http/route.ts";
import { type Hub, perHub } from "../hub.ts";

const stateOf = perHub(() => ({ settled: false }));

/** Whether this hub was started from a backup that the operator has not yet accepted. It must then decide nothing. */
export async function underReview(hub: Hub): Promise<boolean> {
  const state = stateOf(hub);
  // A restore goes into an empty database only, so a running hub never comes under review again.
  state.settled ||= !(await hub.db.selectFrom("restores").select("taken_at").executeTakeFirst());
  return !state.settled;
}

/** Work that tells nodes of specs, or changes them unasked. Under review it is left undone, and gives nothing. */
export function afterReview<Args extends unknown[], Result>(
  work: (hub: Hub, ...args: Args) => Promise<Result>,
): (hub: Hub, ...args: Args) => Promise<Result | undefined> {
  return async (hub, ...args) => ((await underReview(hub)) ? undefined : work(hub, ...args));
}

/** The writes that a review needs: reports, revocations and enrolment. Any other is refused, new ones too. */
const FOR_REVIEW =
  /^\/v1\/(agent\/(checkin|report)$|backup$|restore\/|(tokens|sign-in|sessions)\b|(envs\/:env\/)?nodes(\/:node\/(revoke|fence))?$)/;

/** These take effect only on acceptance, so an admin can first bring the backup in line with what runs. */
const CORRECTIONS = /^\/v1\/envs(\/:env\/(secrets(\/\w+)?|vars|stacks\/:stack\/(bundles\/:sha|publish)))?$/;

function isAllowedInReview({ method, path, access, stream }: Route, caller: Caller): boolean {
  if (path.includes("/deployments")) return false;
  // A task is asked for now, and owes nothing to the backup.
  if (access.open || stream || FOR_REVIEW.test(path)) return true;
  return caller.kind === "operator" && (method === "GET" || (caller.role === "admin" && CORRECTIONS.test(path)));
}

export async function refuseUnderReview(hub: Hub, route: Route, caller: Caller): Promise<void> {
  if (!(await underReview(hub)) || isAllowedInReview(route, caller)) return;
  throw new Failure(
    "HUB_UNAVAILABLE",
    "The hub was started from a backup, and gives no orders until that is reviewed.",
    {
      remedy: "An admin compares it with what the nodes report in `tugd hub review`, and then adds --accept.",
    },
  );
}
