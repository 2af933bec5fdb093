import { Failure } from "../../../core/failure.ts";
import { clipped } from "../../../core/text.ts";
import type { Anchor, Receipt } from "../../../protocol/rollouts/log.ts";
import { lockstepApi } from "../../../protocol/routes/rollouts.ts";
import type { HubLink } from "../../agent/hub-link.ts";

const MAX_REASON_LENGTH = 1000;

/** A member's line to the rollout authority. A refusal is thrown as ROLLOUT_FENCED. Each call is safe to repeat. */
export interface RolloutAuthority {
  certify(receipt: Receipt, signal: AbortSignal): Promise<Anchor>;
  confirm(receipt: Receipt, startS: number, signal: AbortSignal): Promise<Anchor>;
  declareLoss(runtimeId: string, signal: AbortSignal): Promise<Anchor>;
}

export function rolloutAuthority(hub: HubLink, operation: string): RolloutAuthority {
  const about = { params: { id: operation }, what: `a request for rollout ${operation}`, refusal: fenced };
  return {
    certify: (body, signal) => hub.call(lockstepApi.certify, { ...about, body, signal }),
    confirm: (receipt, start_s, signal) =>
      hub.call(lockstepApi.confirm, { ...about, body: { ...receipt, start_s }, signal }),
    declareLoss: (runtime_id, signal) => hub.call(lockstepApi.declareLoss, { ...about, body: { runtime_id }, signal }),
  };
}

function fenced(reason: string): Failure {
  return new Failure("ROLLOUT_FENCED", clipped(reason, MAX_REASON_LENGTH), {
    remedy: "The release stays held, and the next check-in tells how to go on.",
  });
}
