import { setMaxListeners } from "node:events";
import { join } from "node:path";
import { backoffMs } from "../../../core/duration.ts";
import { type Failure, toFailure } from "../../../core/failure.ts";
import { EXIT } from "../../../core/failures/policy.ts";
import { STACK_NAME } from "../../../core/names.ts";
import type { Supervisor } from "../../../platform/systemd.ts";
import { PlacementKeeper } from "../../gates/placement/keeper.ts";
import type { Node } from "../../stack/node.ts";
import { TakenTasks } from "../../tasks/taken.ts";
import { type Agent, wrapUp } from "../agent.ts";
import { Loop } from "../loop.ts";
import { logFailure, logResult } from "../narrate.ts";
import { Pace, Watchdog } from "./pace.ts";

/** More than the deadlines of all that one step asks of engine, hub and vault, added up. */
const STEP_ALLOWANCE_MS = 180_000;
/** One change to a container makes a burst of events, and a deploy's first steps follow one another closely. */
const BURST_MS = 100;

/** Repeats the agent's loop: check-ins go on while each stack is worked on at its own pace. */
export class Daemon {
  readonly #supervisor: Supervisor;
  readonly #pace: Pace;
  readonly #watchdog: Watchdog;
  readonly #loop: Loop;
  readonly #placement: PlacementKeeper;
  readonly #stop = new AbortController();
  readonly #tasks = new TakenTasks({ signal: this.#stop.signal, onChange: (stack) => void this.#onEvent(stack) });
  #agent: Agent;
  /** Ends the long poll or the pause that the loop is in. */
  #nudge = new AbortController();
  /** When the latest check-in began, and when every stack was last looked at. */
  #sentMs = 0;
  #sweptMs = 0;
  /** The stacks with engine events that are about to be looked at. */
  readonly #stirred = new Set<string>();
  #undelivered: string | undefined;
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
    this.#loop = new Loop({
      agent: () => this.#agent,
      onSummary: (summary, isNews) => {
        if (!isNews) return;
        logResult(this.#agent.node, summary);
        this.#showStatus();
      },
      onDelivery: (failure) => {
        // When the hub goes away, every stack's report fails alike.
        if (failure && failure.code !== this.#undelivered && !this.#stop.signal.aborted)
          logFailure(this.#agent.node, failure);
        this.#undelivered = failure?.code;
      },
      onChange: (hasEnded) => this.#onChange(hasEnded),
      onHurry: () => {
        this.#pace.restart();
        this.#nudge.abort();
      },
      signal: this.#stop.signal,
      tasks: this.#tasks,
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
    const listener = { onEvent: (name: string) => void this.#onEvent(name), onReconnect: () => this.#loop.wakeAll() };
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
      await Promise.all([this.#loop.stop(), this.#tasks.idle(), ...helpers]);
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
    this.#sentMs = clock.elapsed();
    const round = await this.#loop.checkIn(nudged, poll);
    if (signal.aborted || agent !== this.#agent || (round.failure && nudged.aborted)) return;
    if (round.failure?.policy.exitCode === EXIT.configuration) throw round.failure;
    const pauseMs = this.#pace.pauseMs(round, clock.elapsed(), config.interval_s);

    // News of one stack ends a poll early. Looking at all the others then would only hold up its deploy.
    const isNews = poll.cursor !== undefined && poll.cursor !== (round.reply?.cursor ?? poll.cursor);
    const onlyChanged = isNews && clock.elapsed() - this.#sweptMs < (config.interval_s * 1000) / 2;
    if (!onlyChanged) this.#sweptMs = clock.elapsed();
    this.#loop.follow(round, { onlyChanged, isRecent: clock.elapsed() - this.#sentMs < BURST_MS });
    this.#watchdog.expectProgressWithin(STEP_ALLOWANCE_MS);
    const undelivered = agent.hub && round.reply && (await agent.outbox.flush(agent.hub, signal));
    this.#tell([round.failure, ...(round.reply?.faults ?? []), undelivered, await wrapUp(agent, signal)]);
    this.#watchdog.expectProgressWithin(STEP_ALLOWANCE_MS);
    await this.#loop.followUpgrade(round);
    await this.#pause(pauseMs, nudged);
  }

  async #pause(ms: number, signal: AbortSignal): Promise<void> {
    this.#watchdog.expectProgressWithin(STEP_ALLOWANCE_MS + ms);
    if (ms > 0) await this.#agent.node.clock.sleep(ms, signal).catch(() => undefined);
  }

  /** The hub's picture of the node comes from check-ins, so one that it is holding is replaced. */
  #onChange(atOnce = false): void {
    if (this.#loop.reply?.cursor === undefined) return;
    const { clock } = this.#agent.node;
    const nudge = this.#nudge;
    const end = (): void => nudge.abort();
    // One that has only just gone out gets the time to arrive.
    const waitMs = this.#sentMs + BURST_MS - clock.elapsed();
    if (waitMs > 0 && !atOnce) clock.sleep(waitMs, this.#stop.signal).then(end, end);
    else end();
  }

  async #onEvent(project: string): Promise<void> {
    const { disk, stateDir, clock, log } = this.#agent.node;
    this.#placement.notice(project);
    if (!STACK_NAME.test(project) || this.#stirred.has(project)) return;
    this.#stirred.add(project);
    try {
      await clock.sleep(BURST_MS, this.#stop.signal).finally(() => this.#stirred.delete(project));
      // A stack that `tugd apply` has just made is not known until the next round.
      if (!this.#loop.has(project) && !(await disk.stat(join(stateDir, "stacks", project)))) return;
      this.#loop.wake(project);
      if (this.#loop.reply) await this.#loop.lookForChange(project);
    } catch (error) {
      log.debug(`${toFailure(error)}`);
    }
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
    const counts = new Map<string, number>();
    for (const { result } of this.#loop.summaries) counts.set(result, (counts.get(result) ?? 0) + 1);
    const stacks = [...counts].map(([result, count]) => `${count} ${result}`);
    void this.#supervisor.status(`${link}; ${stacks.sort().join(", ") || "no stacks"}`);
  }
}

const RETRY = { firstMs: 500, capMs: 10_000 };
/** Health checks fire `exec_*` events all day, and those mean nothing. */
const SIGNIFICANT = /^(start|die|destroy|pause|unpause|health_status)/;

interface EngineListener {
  onEvent(project: string): void;
  /** Events may have been missed. */
  onReconnect(): void;
}

/** Follows the engine's events until `signal` fires, across restarts of the engine. */
async function watchEngine(node: Node, listener: EngineListener, signal: AbortSignal): Promise<void> {
  const { engine, clock, random, log } = node;
  for (let misses = 0; !signal.aborted; misses++) {
    const startedMs = clock.elapsed();
    try {
      const events = await engine.events(undefined, signal);
      if (misses > 0) listener.onReconnect();
      for await (const { project, action } of events) if (SIGNIFICANT.test(action)) listener.onEvent(project);
    } catch (error) {
      // Each stack's status names an engine that is away.
      log.debug(`The engine's events cannot be followed: ${error}`);
    }
    if (clock.elapsed() - startedMs > RETRY.capMs) misses = 0;
    await clock.sleep(backoffMs(misses + 1, RETRY, random), signal).catch(() => undefined);
  }
}
