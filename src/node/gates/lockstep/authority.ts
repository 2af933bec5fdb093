import { Failure } from "../../../core/failure.ts";
import { clipped } from "../../../core/text.ts";
import { isSuccess, readReply, urlAt } from "../../../platform/http/http.ts";
import { errorSchema } from "../../../protocol/checkin.ts";
import { type Anchor, anchorSchema, type Receipt } from "../../../protocol/rollouts/log.ts";
import { memberPath } from "../../../protocol/rollouts/member.ts";
import type { HubLink } from "../../agent/hub-link.ts";

const MAX_REASON_LENGTH = 1000;

/** A member's line to the rollout authority. A refusal is thrown as ROLLOUT_FENCED. Each call is safe to repeat. */
export interface RolloutAuthority {
  certify(receipt: Receipt, signal: AbortSignal): Promise<Anchor>;
  confirm(receipt: Receipt, startS: number, signal: AbortSignal): Promise<Anchor>;
  declareLoss(runtimeId: string, signal: AbortSignal): Promise<Anchor>;
}

export function rolloutAuthority(hub: HubLink, operation: string): RolloutAuthority {
  async function ask(action: Parameters<typeof memberPath>[1], json: object, signal: AbortSignal): Promise<Anchor> {
    const what = `a request for rollout ${operation}`;
    const response = await hub.send(
      urlAt(hub.url, memberPath(operation, action)),
      { what, signal },
      JSON.stringify(json),
    );
    if (!isSuccess(response.status) && response.status !== 409) throw await hub.failureOf(response, what);
    const { json: answer } = await readReply(response, hub.server);
    const anchor = isSuccess(response.status) ? anchorSchema.safeParse(answer).data : undefined;
    if (anchor) return anchor;
    const reason = errorSchema.safeParse(answer).data?.detail ?? `The hub gave no usable answer to ${what}.`;
    throw new Failure("ROLLOUT_FENCED", clipped(reason, MAX_REASON_LENGTH), {
      remedy: "The release stays held, and the next check-in tells how to go on.",
    });
  }
  return {
    certify: (receipt, signal) => ask("receipts", receipt, signal),
    confirm: (receipt, start_s, signal) => ask("confirmations", { ...receipt, start_s }, signal),
    declareLoss: (runtime_id, signal) => ask("losses", { runtime_id }, signal),
  };
}
