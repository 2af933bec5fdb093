import { Failure, isFailure, messageOf } from "../../core/failure.ts";
import type { Log } from "../../platform/log.ts";
import type { ErrorBody } from "../../protocol/checkin.ts";
import { actorOf, type Caller, callersFor } from "../auth/caller.ts";
import { authenticate } from "../auth/tokens.ts";
import type { Hub } from "../hub.ts";
import { isDatabaseAway, whyAway } from "../store/failures.ts";
import { checkParams, parseInput, parseJson, queryOf, readText } from "./input.ts";
import { noteAnswer, spendRequest, turnAwayStranger } from "./rate-limit.ts";
import { type HubRequest, Reply, type Route } from "./route.ts";

type Params = Readonly<Record<string, string>>;

export function noSuchRoute(method: string): Reply {
  const remedy = "Check the hub's URL, and that it runs the same version of tugd.";
  return errorReply(new Failure("NOT_FOUND", `The hub has no such ${method} route.`, { remedy }));
}

export async function invoke(hub: Hub, route: Route, params: Params, request: HubRequest): Promise<Reply> {
  const reply = await answer(hub, route, params, request);
  noteAnswer(hub, route, request, reply.status);
  return reply;
}

/** Who is calling is settled before any of the body is read. */
async function answer(hub: Hub, route: Route, params: Params, request: HubRequest): Promise<Reply> {
  try {
    const callers = await admit(hub, route, params, request);
    const caller = callers[0] as Caller;
    await hub.guard(route, caller);
    checkParams(params);
    const query = route.query && parseInput(route.query, queryOf(request.url), "query");
    const rawBody = route.body ? await readText(request, route.maxBodyBytes ?? hub.settings.limits.body_bytes) : "";
    const body = route.body && parseInput(route.body, parseJson(rawBody), "request", rawBody.length);
    const actor = actorOf(caller);
    const handle = (as: Caller): Promise<unknown> =>
      route.handle({ hub, caller: as as never, actor, params, query, body, rawBody, request });
    // A handler that reads the request's bytes itself cannot be run again.
    const result = await (callers.length === 1 || route.consumes ? handle(caller) : firstAllowed(callers, handle));
    if (result instanceof Reply) return result;
    return result === undefined ? new Reply(204) : Reply.json(200, result);
  } catch (error) {
    if (error instanceof Failure) return errorReply(error);
    if (request.signal.aborted) return errorReply(new Failure("HUB_UNAVAILABLE", "The request was cut short."));
    return errorReply(unforeseen(error, `${route.method} ${route.path}`, hub.log));
  }
}

/** Only the handler knows what a request reaches beyond its path, such as the environment of a node. */
async function firstAllowed(callers: readonly Caller[], handle: (as: Caller) => Promise<unknown>): Promise<unknown> {
  let refusal: Failure | undefined;
  for (const caller of callers) {
    try {
      return await handle(caller);
    } catch (error) {
      if (!isFailure(error, "FORBIDDEN")) throw error;
      refusal ??= error;
    }
  }
  throw refusal;
}

async function admit(hub: Hub, route: Route, params: Params, request: HubRequest): Promise<Caller[]> {
  turnAwayStranger(hub, route, request);
  if (route.access.open) return [{ kind: "anonymous" }];
  const caller = await authenticate(hub, route.access, request);
  spendRequest(hub, actorOf(caller));
  return callersFor(caller, route, params);
}

export function errorReply(
  failure: Failure,
  status = failure.policy.httpStatus ?? (failure.temporary ? 503 : 422),
): Reply {
  const body: ErrorBody = { detail: failure.message, code: failure.code, remedy: failure.remedy };
  const headers: Record<string, string> = {};
  if (failure.retryAfterMs !== undefined) headers["retry-after"] = String(Math.ceil(failure.retryAfterMs / 1000));
  if (status === 401) headers["www-authenticate"] = "Bearer";
  return Reply.json(status, body, headers);
}

/** What was not foreseen goes to the hub's log, and not to the caller. */
export function unforeseen(error: unknown, where: string, log: Log): Failure {
  const away = isDatabaseAway(error);
  log.error(`${where} failed: ${messageOf(error)}`, {
    trace: !away && error instanceof Error ? error.stack : undefined,
  });
  return away
    ? new Failure("HUB_UNAVAILABLE", `The hub cannot do that now: ${whyAway(error)}.`, {
        remedy: "The hub's log has the reason.",
      })
    : new Failure("INTERNAL", "The hub failed to answer.", { remedy: "The hub's log has the reason." });
}
