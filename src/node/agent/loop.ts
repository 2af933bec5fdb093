import { Failure, toFailure } from "../../core/failure.ts";
import { createQueue, type Queue } from "../../core/queue.ts";
import type { StackStatus } from "../../protocol/checkin.ts";
import type { Reply } from "../../protocol/checkin-reply.ts";
import type { Attempt } from "../../protocol/status.ts";
import { observeStack, type View } from "../stack/observe.ts";
import { reconcileStack } from "../stack/reconcile.ts";
import type { StackResult } from "../stack/result.ts";
import { hasBegunBackup } from "../stack/runs/due.ts";
import { asksTheSame, noSpec, type Spec } from "../stack/spec.ts";
import { checkinStatus } from "../stack/status.ts";
import type { TakenTasks } from "../tasks/taken.ts";
import type { Upgrader } from "../upgrade/attend.ts";
import { isOnTrial } from "../upgrade/program.ts";
import type { Agent } from "./agent.ts";
import { checkIn, type LongPoll, type Round } from "./check-in.ts";
import { storedSpecs } from "./memory.ts";
import { countEvent, forgetIllness, keepReport } from "./reports.ts";
import { sourcesOf } from "./sources.ts";
import { type Pass, StackWorker } from "./worker.ts";

const MAX_PARALLEL_REPAIRS = 16;

export interface LoopOptions {
  /** The agent under the latest config. */
  agent(): Agent;
  readonly signal: AbortSignal;
  readonly tasks: TakenTasks;
  /** There is only one round, so no worker waits for a retry. */
  readonly once?: boolean;
  readonly prune?: boolean | undefined;
  /** A stack is no longer as the last check-in described it. Someone may be waiting to hear that an attempt `hasEnded`. */
  onChange(hasEnded?: boolean): void;
  /** The next reply is wanted at once. Without it, `onChange`. */
  onHurry?(): void;
  /** `isNews` unless it only says again what the stack's last pass said. */
  onSummary?(summary: StackResult, isNews: boolean): void;
  /** With `undefined` when a report has been delivered. */
  onDelivery(failure: Failure | undefined): void;
}

/** What the agent knows of one stack between check-ins. */
interface Tracked {
  readonly worker: StackWorker;
  working?: Attempt | undefined;
  summary?: StackResult;
}

/** The agent's loop: check in, then `follow` the reply. The daemon repeats that, and a tick does it once. */
export class Loop {
  readonly #options: LoopOptions;
  readonly #deploys: Queue;
  readonly #repairs = createQueue(() => MAX_PARALLEL_REPAIRS);
  readonly #stacks = new Map<string, Tracked>();
  /** By stack: its status in the last check-in. */
  readonly #told = new Map<string, string>();
  #reply: Reply | undefined;
  #upgrader: Upgrader | undefined;

  constructor(options: LoopOptions) {
    this.#options = options;
    this.#deploys = createQueue(() => options.agent().node.config.max_parallel_stacks);
  }

  /** The reply that is being followed. Absent while the hub is away. */
  get reply(): Reply | undefined {
    return this.#reply;
  }

  get summaries(): StackResult[] {
    return [...this.#stacks.values()].flatMap(({ summary }) => summary ?? []);
  }

  async checkIn(signal: AbortSignal, poll?: LongPoll): Promise<Round> {
    const tell = (view: View): StackStatus => {
      const status = this.#statusOf(view);
      this.#told.set(status.name, JSON.stringify(status));
      return status;
    };
    const agent = this.#options.agent();
    if (agent.memory.state.upgrade || agent.node.program?.trial) await this.#withUpgrader();
    const round = await checkIn(agent, tell, signal, poll);
    this.#options.tasks.take(agent, round.reply?.tasks);
    for (const { stack, check_images: asked } of round.reply?.specs ?? []) {
      if (asked === undefined) continue;
      const check = async (stop: AbortSignal) => (await import("./images.ts")).checkTags(agent, stack, asked, stop);
      this.#options.tasks.answer(agent, `the images of ${stack}`, asked, check);
    }
    return round;
  }

  /**
   * Gives each stack that the hub names or that is on this node its spec, and sets it to work.
   * With `onlyChanged`, one whose spec is as before is left in peace. `isRecent` says that the views still hold.
   */
  follow({ views, reply }: Round, { onlyChanged = false, isRecent = true, except = [] as string[] } = {}): void {
    this.#reply = reply;
    const seen = new Map(views.map((view) => [view.stack.name, view]));
    const specs = new Map([...seen.keys()].map((name) => [name, this.#storedSpec(name)]));
    // A version on trial looks after the stacks as if the hub were away, so going back cuts no deploy short.
    const orders = isOnTrial(this.#options.agent().node.program) ? undefined : reply;
    if (orders) for (const name of seen.keys()) specs.set(name, noSpec(name, true));
    for (const spec of orders?.specs ?? []) specs.set(spec.stack, { ...spec, origin: "hub", fresh: true });
    for (const name of except) specs.delete(name);

    for (const [name, { worker }] of this.#stacks) {
      if (specs.has(name)) continue;
      worker.assign(noSpec(name));
      if (worker.running) continue;
      void worker.stop();
      this.#stacks.delete(name);
      this.#told.delete(name);
    }
    for (const [name, spec] of specs) {
      const { worker } = this.#track(name);
      const isDue = worker.assign(spec) || spec.holds.length > 0 || !onlyChanged;
      if (isDue) worker.request({ polled: true, view: isRecent ? seen.get(name) : undefined });
    }
  }

  /** The agent's own version, after the stacks have had their specs. */
  async followUpgrade(round: Round): Promise<void> {
    const { memory, node } = this.#options.agent();
    if (round.reply?.upgrade || memory.state.upgrade || isOnTrial(node.program))
      await this.#withUpgrader((upgrader) => upgrader.attend(round));
  }

  /** Whatever goes wrong with an upgrade, the stacks are still looked after. */
  async #withUpgrader(work?: (upgrader: Upgrader) => Promise<void>): Promise<void> {
    const { agent, signal, tasks, once = false, onChange, onHurry = onChange } = this.#options;
    const { program, log } = agent().node;
    if (!program) return;
    try {
      if (!this.#upgrader) {
        const { Upgrader } = await import("../upgrade/attend.ts");
        this.#upgrader = new Upgrader({
          ...{ agent, signal, tasks, once, onNews: onHurry },
          summaries: () => this.summaries,
          working: () => [...this.#stacks].flatMap(([name, { worker }]) => (worker.running ? name : [])),
          checkIn: () => this.checkIn(signal, once ? {} : { wait_s: 0 }),
        });
        await this.#upgrader.catchUp();
      }
      await work?.(this.#upgrader);
    } catch (error) {
      if (!signal.aborted) log.warn(`The upgrade could not be followed. ${toFailure(error)}`);
    }
  }

  has(name: string): boolean {
    return this.#stacks.has(name);
  }

  /** Something happened to one of its containers. */
  wake(name: string): void {
    if (!this.#options.signal.aborted) this.#track(name).worker.wake();
  }

  wakeAll(): void {
    for (const name of this.#stacks.keys()) this.wake(name);
  }

  /** Calls `onChange` if that is due. It needs no lock, so it works while the stack is being repaired or deployed. */
  async lookForChange(name: string): Promise<void> {
    this.#compare(await observeStack(this.#options.agent().node, name));
  }

  /** Resolves when no stack has work left. */
  async idle(): Promise<void> {
    const running = (): Promise<void>[] => [...this.#stacks.values()].flatMap(({ worker }) => worker.running ?? []);
    // A stack's deploy sets those to work that waited for it.
    while (running().length > 0) await Promise.all(running());
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#stacks.values()].map(({ worker }) => worker.stop()));
  }

  #track(name: string): Tracked {
    const work = (pass: Pass): Promise<void> =>
      this.#reconcile(tracked, pass).catch((error) => this.#options.onDelivery(toFailure(error)));
    const tracked: Tracked = this.#stacks.get(name) ?? {
      worker: new StackWorker(noSpec(name), this.#options.agent().node.clock, work),
    };
    this.#stacks.set(name, tracked);
    return tracked;
  }

  #storedSpec(name: string): Spec {
    return storedSpecs(this.#options.agent().memory.state, name)[0] ?? noSpec(name);
  }

  #statusOf(view: View): StackStatus {
    const { name } = view.stack;
    return checkinStatus(view, this.#storedSpec(name), this.#stacks.get(name)?.working);
  }

  #compare(view: View): void {
    const status = this.#statusOf(view);
    const told = this.#told.get(status.name);
    const isNews = told === undefined ? status.running || status.attempt : told !== JSON.stringify(status);
    if (isNews) this.#options.onChange();
  }

  async #reconcile(tracked: Tracked, { spec, view, polled, supersede }: Pass): Promise<void> {
    const { signal, once, prune, onChange, onSummary } = this.#options;
    if (signal.aborted && !once) return;
    const agent = this.#options.agent();
    const isMentioned = spec.origin === "hub" && spec.fresh;
    const events: StackResult[] = [];
    let delivered: Promise<unknown> = Promise.resolve();
    const onResult = (result: StackResult): void => {
      if (events.includes(result) || !countEvent(agent.memory.state, result)) return;
      events.push(result);
      // Kept at once, so that no outage loses it.
      keepReport(agent, result, isMentioned);
      delivered = Promise.all([delivered, this.#deliver(agent), agent.memory.save()]);
    };
    const onAttempt = (attempt: Attempt | undefined): void => {
      const { working } = tracked;
      const show = (): void => {
        if (tracked.working !== working) return;
        tracked.working = attempt;
        if (this.#reply && !this.#reply.wantsHeartbeats) onChange(!attempt);
      };
      // The hub gets an attempt's cause, which is in the report, before it learns that the attempt has ended.
      if (attempt) show();
      else if (working) delivered = delivered.then(show);
    };
    const reconciled = await reconcileStack(agent.node, spec, {
      ...(isMentioned && (await sourcesOf(agent, spec, this.#reply?.kvMount))),
      ...{ view, signal, supersede, prune, onResult, onAttempt, deploys: this.#deploys, repairs: this.#repairs },
      isSuperseded: () => this.#isSuperseded(tracked.worker, spec),
      confirmOpen: spec.windowed ? () => this.#confirmOpen(tracked.worker, spec) : undefined,
      specOf: (name) => this.#stacks.get(name)?.worker.spec,
    });
    const { summary, dueInMs } = reconciled;
    onResult(summary);
    if (hasBegunBackup(reconciled.view.stack.journal)) this.#options.tasks.backUp(agent, spec.stack);
    if (reconciled.view.observed.health?.health === "healthy") forgetIllness(agent.memory.state, spec.stack);
    await delivered;

    const isNews = events.length > 0 || gistOf(summary) !== gistOf(tracked.summary);
    if (summary.result === "applied" && (summary.work || (isNews && tracked.summary))) this.#release(spec.stack);
    tracked.summary = summary;
    onSummary?.(summary, isNews);
    const reply = this.#reply;
    // Events can come thick and fast, so between check-ins such a server hears only of changes.
    if (reply?.wantsHeartbeats && isMentioned && (polled || isNews) && events.at(-1) !== summary && !signal.aborted) {
      const { sendHeartbeat } = await import("./other-servers.ts");
      this.#options.onDelivery(await sendHeartbeat(agent, reply, summary, signal));
    }
    if (reconciled.view !== view) this.#compare(reconciled.view);
    if (dueInMs !== undefined && !once) tracked.worker.wake(dueInMs);
    // Only the hub repeats a `down`: an event must not, for the stack may have been applied by hand since.
    if (summary.result === "down" && tracked.worker.spec === spec) tracked.worker.assign({ ...spec, fresh: false });
  }

  async #deliver({ hub, outbox }: Agent): Promise<void> {
    const { signal, onDelivery } = this.#options;
    if (hub && this.#reply && !signal.aborted) onDelivery(await outbox.flush(hub, signal));
  }

  /** Has the stacks look again that may have been waiting for this one. */
  #release(need: string): void {
    for (const { worker, summary } of this.#stacks.values()) {
      if (worker.spec.needs?.includes(need) || summary?.failure?.code === "NEED_PENDING")
        worker.request({ polled: false });
    }
  }

  async #confirmOpen(worker: StackWorker, spec: Spec): Promise<void> {
    const { signal, once } = this.#options;
    const { reply, failure } = await this.checkIn(signal, once ? {} : { wait_s: 0 });
    if (failure) throw failure;
    const next = reply?.specs.find(({ stack }) => stack === spec.stack);
    if (!next?.wait) return;
    worker.assign({ ...next, origin: "hub", fresh: true });
    throw new Failure(next.wait.code, next.wait.detail);
  }

  async #isSuperseded(worker: StackWorker, spec: Spec): Promise<boolean> {
    const { signal, once } = this.#options;
    // Only tugd's hubs, which give a cursor, withhold what they no longer want here.
    if (spec.origin !== "hub" || this.#reply?.cursor === undefined) return false;
    const { reply } = await this.checkIn(signal, once ? {} : { wait_s: 0 });
    const next = reply?.specs.find(({ stack }) => stack === spec.stack);
    if (!reply || (next ? asksTheSame(next, spec) : reply.faults.length > 0)) return false;
    // The daemon's long poll brings it the same news.
    if (once && next && worker.assign({ ...next, origin: "hub", fresh: true })) worker.request({ polled: true });
    return true;
  }
}

function gistOf(summary: StackResult | undefined): string {
  const { result, sha, releaseId, generation, failure } = summary ?? {};
  return JSON.stringify([result, sha, releaseId, generation, failure?.code]);
}
