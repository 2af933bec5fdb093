import { backoffMs } from "../../../core/duration.ts";
import { toFailure } from "../../../core/failure.ts";
import { isHubAuthority } from "../../../platform/config-schema.ts";
import type { Answer, Question } from "../../../protocol/placement/authority.ts";
import { ownersOf } from "../../../protocol/placement/ownership.ts";
import type { Agent } from "../../agent/agent.ts";
import { logFailure, logResult } from "../../agent/narrate.ts";
import { type Enforcer, enforcerOf } from "./enforcer.ts";
import { deploymentState } from "./state.ts";
import { enforcePlacement, type Sweep } from "./sweep.ts";

/** One change to a container makes a burst of events. */
const SETTLE_MS = 250;
const RETRY = { firstMs: 1000, capMs: 10_000 };

/** Placement's part of the daemon. It runs beside check-ins and deploys, so that neither can hold it up. */
export class PlacementKeeper {
  readonly #agent: () => Agent;
  readonly #onChange: () => void;
  #nap = new AbortController();
  #reload = new AbortController();
  #last: Sweep | undefined;

  /** `onChange` is called when it has taken a stack down. */
  constructor(agent: () => Agent, onChange: () => void) {
    this.#agent = agent;
    this.#onChange = onChange;
  }

  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener("abort", () => this.reload());
    await Promise.all([this.#sweepAlways(signal), this.#pollAlways(signal)]);
  }

  /** The config may have changed. */
  reload(): void {
    this.#reload.abort();
    this.#nap.abort();
  }

  /** Something happened to a container of this Compose project. */
  notice(project: string): void {
    const plan = this.#last?.listing?.plan;
    if (plan && ownersOf(plan, project)) this.#nap.abort();
  }

  async #sweepAlways(signal: AbortSignal): Promise<void> {
    let setbacks = 0;
    while (!signal.aborted) {
      this.#nap = new AbortController();
      const { clock, config, random } = this.#agent().node;
      setbacks = (await this.#sweep(signal)) ? 0 : setbacks + 1;
      const pauseMs = Math.min(config.interval_s * 1000, setbacks > 0 ? backoffMs(setbacks, RETRY, random) : Infinity);
      await clock.sleep(pauseMs, this.#nap.signal).catch(() => undefined);
      await clock.sleep(SETTLE_MS, signal).catch(() => undefined);
    }
  }

  /** False when something is left to do. */
  async #sweep(signal: AbortSignal): Promise<boolean> {
    const agent = this.#agent();
    const swept = await enforcePlacement(agent, signal).catch(
      (error: unknown): Sweep => ({ stacks: [], failures: [toFailure(error)], unfinished: true }),
    );
    const known = new Set(this.#last?.failures.map(({ code }) => code));
    this.#last = swept;
    for (const failure of swept.failures)
      if (!known.has(failure.code) && !signal.aborted) logFailure(agent.node, failure);
    for (const evicted of swept.stacks) logResult(agent.node, evicted);
    if (swept.stacks.length > 0) this.#onChange();
    return !swept.unfinished;
  }

  async #pollAlways(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      this.#reload = new AbortController();
      const { signal: reloaded } = this.#reload;
      const { node, http } = this.#agent();
      const enforcer = isHubAuthority(node.config) && enforcerOf(node, http);
      if (enforcer) await pollHub(enforcer, reloaded, () => this.#nap.abort());
      else await new Promise((resolve) => reloaded.addEventListener("abort", resolve));
    }
  }
}

const WAIT_S = 25;
/** Capped low: while a node behind NAT has no poll open, no placed stack of its environment can start. */
const POLL_RETRY = { firstMs: 250, capMs: 4000 };

/** Holds a long poll on the hub, which asks its questions over it and says when the plan has changed. */
async function pollHub(enforcer: Enforcer, signal: AbortSignal, onChange: () => void): Promise<void> {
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
      await host.clock.sleep(backoffMs(++failures, POLL_RETRY, host.random), signal).catch(() => undefined);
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
