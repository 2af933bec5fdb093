import { type Failure, toFailure } from "../../core/failure.ts";
import type { Report } from "../../protocol/checkin.ts";
import { agentApi } from "../../protocol/routes/agent.ts";
import type { Node } from "../stack/node.ts";
import type { HubLink } from "./hub-link.ts";
import type { AgentState, Memory } from "./memory.ts";

export const MAX_KEPT_REPORTS = 50;
/** Counted only while check-ins succeed. One report that the hub chokes on must not hold back the rest for ever. */
const MAX_TRIES = 100;
/** More than one, for a stray 403 or 404 from a proxy. */
const MAX_REFUSALS = 3;

type Entry = AgentState["outbox"][number];
type Sender = Pick<HubLink, "call">;

/** Reports are kept until the hub has them, and go in order. */
export class Outbox {
  readonly #memory: Memory;
  readonly #node: Pick<Node, "log" | "clock">;
  #flushing: Promise<Failure | undefined> | undefined;

  constructor(memory: Memory, node: Pick<Node, "log" | "clock">) {
    this.#memory = memory;
    this.#node = node;
  }

  get #entries(): Entry[] {
    return this.#memory.state.outbox;
  }

  keep(report: Report): void {
    const entries = this.#entries;
    const { state } = this.#memory;
    const kept_ms = this.#node.clock.now();
    // From the clock, so that a count which a crash has lost is not given twice.
    state.last_report = Math.max(Math.floor(kept_ms), (state.last_report ?? 0) + 1);
    entries.push({ report: { ...report, number: state.last_report }, tries: 0, kept_ms });
    if (entries.length <= MAX_KEPT_REPORTS) return;
    // A stack that flaps gives up its own older reports before another loses its only one.
    const outdated = entries.findIndex((entry, at) =>
      entries.slice(at + 1).some((later) => later.report.stack === entry.report.stack),
    );
    entries.splice(Math.max(outdated, 0), 1);
  }

  /** Sends all that is kept, and gives the failure that stopped it. */
  async flush(hub: Sender, signal: AbortSignal): Promise<Failure | undefined> {
    let failure: Failure | undefined;
    while (!failure && this.#entries.length > 0) {
      this.#flushing ??= this.#sendOldest(hub, signal).finally(() => {
        this.#flushing = undefined;
      });
      failure = await this.#flushing;
    }
    return failure;
  }

  /** For what is true only now. It is dropped while an older report of its stack is kept, which would have the last word. */
  async sendNow(hub: Sender, report: Report, signal: AbortSignal): Promise<Failure | undefined> {
    if (this.#entries.some((entry) => entry.report.stack === report.stack)) return undefined;
    return this.#send(hub, report, signal);
  }

  async #sendOldest(hub: Sender, signal: AbortSignal): Promise<Failure | undefined> {
    const [entry] = this.#entries;
    if (!entry) return undefined;
    const age_ms = entry.kept_ms && Math.max(0, Math.round(this.#node.clock.now() - entry.kept_ms));
    const failure = await this.#send(hub, { ...entry.report, ...(age_ms ? { age_ms } : {}) }, signal);
    if (failure && ++entry.tries < (failure.code === "HUB_REFUSED" ? MAX_REFUSALS : MAX_TRIES)) return failure;
    if (failure) this.#node.log.warn(`Gave up on a report: ${failure.message}`, { stack: entry.report.stack });
    this.#memory.state.outbox = this.#entries.filter((other) => other !== entry);
    return undefined;
  }

  #send(hub: Sender, report: Report, signal: AbortSignal): Promise<Failure | undefined> {
    const call = { what: `the report on ${report.stack}`, signal };
    return hub.call(agentApi.report, { body: report, ...call }).then(() => undefined, toFailure);
  }
}
