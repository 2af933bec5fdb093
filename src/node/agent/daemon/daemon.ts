import { setMaxListeners } from "node:events";
import { join } from "node:path";
import { type Failure, toFailure } from "../../../core/failure.ts";
import { EXIT } from "../../../core/failures/policy.ts";
import { STACK_NAME } from "../../../core/names.ts";
import type { Supervisor } from "../../../platform/systemd.ts";
import { PlacementKeeper } from "../../gates/placement/keeper.ts";
import type { Agent } from "../agent.ts";
import { assign } from "../assignments.ts";
import { checkIn, type Round } from "../check-in.ts";
import { logFailure } from "../narrate.ts";
import { wrapUp } from "../wrap-up.ts";
import { Crew } from "./crew.ts";
import { watchEngine } from "./engine-watch.ts";
import { Pace } from "./pace.ts";
import { Watchdog } from "./watchdog.ts";

/** More than the deadlines of all that one step asks of engine, hub and vault, added up. */
const STEP_ALLOWANCE_MS = 180_000;

/** The tick, for as long as the process lives: check-ins go on while each stack takes its turns at its own pace. */
export class Daemon {
  readonly #supervisor: Supervisor;
  readonly #pace: Pace;
  readonly #watchdog: Watchdog;
  readonly #crew: Crew;
  readonly #placement: PlacementKeeper;
  readonly #stop = new AbortController();
  #agent: Agent;
  /** Ends the long poll or the pause that the loop is in. */
  #nudge = new AbortController();
  #latest: Round | undefined;
  #troubles: Failure[] = [];

  constructor(agent: Agent, supervisor: Supervisor) {
    this.#agent = agent;
    this.#supervisor = supervisor;
    // Every request and process of every stack listens to it.
    setMaxListeners(0, this.#stop.signal);
    this.#pace = new Pace(agent.node.random);
    this.#watchdog = new Watchdog(agent.node.clock);
    this.#placement = new PlacementKeeper(
      () => this.#agent,
      () => this.#onChange(),
    );
    this.#crew = new Crew({
      agent: () => this.#agent,
      hubAnswers: () => this.#latest?.instructions !== undefined,
      onChange: () => this.#onChange(),
      signal: this.#stop.signal,
    });
  }

  get agent(): Agent {
    return this.#agent;
  }

  /** Goes on under a new config, starting with a check-in. */
  adopt(agent: Agent): void {
    this.#agent = agent;
    this.#pace.restart();
    this.#placement.reload();
    this.#nudge.abort();
  }

  /** Work stops at its next safe point. Containers are left running. */
  stop(): void {
    this.#stop.abort();
    this.#nudge.abort();
  }

  /** Returns once stopped. Throws only for a configuration that no retry can fix. */
  async run(): Promise<void> {
    const { signal } = this.#stop;
    const listener = { onEvent: (name: string) => void this.#onEvent(name), onReconnect: () => this.#crew.wakeAll() };
    this.#watchdog.expectProgressWithin(STEP_ALLOWANCE_MS);
    const helpers = [
      watchEngine(this.#agent.node, listener, signal),
      this.#watchdog.feed(this.#supervisor, signal),
      this.#placement.run(signal),
    ];
    void this.#supervisor.ready("Starting");
    try {
      while (!signal.aborted) await this.#round();
    } finally {
      this.stop();
      await Promise.all([this.#crew.stop(), ...helpers]);
      await this.#agent.memory.save();
    }
  }

  async #round(): Promise<void> {
    const { signal } = this.#stop;
    await this.#pause(this.#pace.throttleMs(this.#agent.node.clock.elapsed()), signal);
    if (signal.aborted) return;
    this.#nudge = new AbortController();
    const { signal: nudged } = this.#nudge;
    const agent = this.#agent;
    const { clock, config } = agent.node;
    const poll = this.#pace.poll(clock.elapsed(), config.interval_s);

    this.#watchdog.expectProgressWithin(STEP_ALLOWANCE_MS + poll.wait_s * 1000);
    const round = await checkIn(agent, nudged, poll);
    if (signal.aborted || agent !== this.#agent || (round.failure && nudged.aborted)) return;
    if (round.failure?.policy.exitCode === EXIT.configuration) throw round.failure;
    const pauseMs = this.#pace.pauseMs(round, clock.elapsed(), config.interval_s);

    this.#latest = round;
    // News of one stack ends a poll early. Looking at all the others then would only hold up its deploy.
    const isNews = poll.cursor !== undefined && poll.cursor !== (round.instructions?.cursor ?? poll.cursor);
    this.#crew.assignAll(assign(agent, round), isNews ? (config.interval_s * 1000) / 2 : 0);
    this.#watchdog.expectProgressWithin(STEP_ALLOWANCE_MS);
    const undelivered = agent.hub && round.instructions && (await agent.outbox.flush(agent.hub, signal));
    this.#tell([round.failure, ...(round.instructions?.faults ?? []), undelivered, await wrapUp(agent, signal)]);
    await this.#pause(pauseMs, nudged);
  }

  async #pause(ms: number, signal: AbortSignal): Promise<void> {
    this.#watchdog.expectProgressWithin(STEP_ALLOWANCE_MS + ms);
    if (ms > 0) await this.#agent.node.clock.sleep(ms, signal).catch(() => undefined);
  }

  /** The hub's picture of the node comes from check-ins, so one that it is holding is replaced. */
  #onChange(): void {
    if (this.#latest?.instructions?.cursor !== undefined) this.#nudge.abort();
    this.#showStatus();
  }

  /** A stack that `tugd apply` has just made is not known until the next round. */
  async #onEvent(project: string): Promise<void> {
    this.#placement.notice(project);
    if (this.#crew.wake(project) || !STACK_NAME.test(project)) return;
    const { disk, stateDir, log } = this.#agent.node;
    const folder = await disk
      .stat(join(stateDir, "stacks", project))
      .catch((error) => log.debug(`${toFailure(error)}`));
    if (folder) this.#crew.add(project);
  }

  /** Logs a trouble when it begins and when all have ended, not at every round of an outage. */
  #tell(failures: (Failure | undefined)[]): void {
    const { node } = this.#agent;
    const gist = (failure: Failure): string => (failure.temporary ? failure.code : String(failure));
    const known = new Set(this.#troubles.map(gist));
    this.#troubles = failures.filter((failure) => failure !== undefined);
    if (this.#stop.signal.aborted) return;
    for (const failure of this.#troubles) if (!known.has(gist(failure))) logFailure(node, failure);
    if (known.size > 0 && this.#troubles.length === 0) node.log.info("Checking in works again.");
    this.#showStatus();
  }

  #showStatus(): void {
    const link = this.#troubles[0]?.code ?? (this.#agent.hub ? "Checked in" : "No hub");
    void this.#supervisor.status(`${link}; ${this.#crew.summary()}`);
  }
}
