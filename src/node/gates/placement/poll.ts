import { backoffMs } from "../../../core/duration.ts";
import { toFailure } from "../../../core/failure.ts";
import type { Answer, Question } from "../../../protocol/placement/authority.ts";
import type { Enforcer } from "./enforcer.ts";
import { deploymentState } from "./state.ts";

const WAIT_S = 25;
/** Capped low: while a node behind NAT has no poll open, no placed stack of its environment can start. */
const RETRY = { firstMs: 250, capMs: 4000 };

/** Holds a long poll on the hub, which asks its questions over it and says when the plan has changed. */
export async function pollHub(enforcer: Enforcer, signal: AbortSignal, onChange: () => void): Promise<void> {
  const { authority, host } = enforcer;
  let answers: Answer[] = [];
  let cursor: string | undefined;
  let failures = 0;
  while (!signal.aborted) {
    try {
      const reply = await authority.poll({ answers, cursor, wait_s: WAIT_S }, signal);
      if (reply.cursor !== cursor || failures > 0) onChange();
      cursor = reply.cursor;
      failures = 0;
      answers = await Promise.all(reply.questions.map((question) => answer(enforcer, question)));
    } catch (error) {
      answers = [];
      cursor = undefined;
      host.log.debug(`The placement poll failed: ${toFailure(error).message}`);
      await host.clock.sleep(backoffMs(++failures, RETRY, host.random), signal).catch(() => undefined);
    }
  }
}

async function answer(enforcer: Enforcer, { nonce, service }: Question): Promise<Answer> {
  try {
    return { nonce, state: await deploymentState(enforcer, service) };
  } catch (error) {
    return { nonce, problem: enforcer.host.redactor.redact(toFailure(error).message).slice(0, 500) };
  }
}
