import { Failure, messageOf } from "../../core/failure.ts";
import type { Log } from "../../platform/log.ts";
import type { ErrorBody } from "../../protocol/checkin.ts";
import { isDatabaseAway, whyAway } from "../store/failures.ts";
import { Reply } from "./route.ts";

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
