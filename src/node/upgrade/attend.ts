// An upgrade's part in the agent's loop: it follows the hub's spec up to the trial, and tells how that went.
import { join } from "node:path";
import { type Failure, toFailure } from "../../core/failure.ts";
import { isOpen } from "../../protocol/move.ts";
import { folderName } from "../../protocol/packages.ts";
import { hasEnded, type UpgradeSpec, upgradeSpecSchema } from "../../protocol/upgrade.ts";
import type { Agent } from "../agent/agent.ts";
import type { Round } from "../agent/check-in.ts";
import type { UpgradeProgress } from "../agent/memory.ts";
import type { StackResult } from "../stack/result.ts";
import type { TakenTasks } from "../tasks/taken.ts";
import { decide } from "./decide.ts";
import { ownTrial, prove, standingsOf } from "./on-trial.ts";
import { isOnTrial, JUDGE_LINK, JUDGE_UNIT, type Program } from "./program.ts";
import { readRecord } from "./record.ts";
import { removeVersion, VERSIONS } from "./versions.ts";

const DOWNLOAD = "the upgrade's download";
const WATCH = "the upgrade's trial";
const DOWNLOAD_TRIES = 3;
const LOOK_MS = 500;
/** A pass with no steps ends well within this. */
const IDLE_PASS_MS = 3000;

/** What an upgrade needs of the loop. */
export interface Surroundings {
  agent(): Agent;
  readonly signal: AbortSignal;
  readonly tasks: TakenTasks;
  /** It is a tick's, which attends only once its stacks are idle. */
  readonly once: boolean;
  summaries(): StackResult[];
  /** The stacks that are in a pass now. */
  working(): string[];
  checkIn(): Promise<Round>;
  /** The hub should hear of something, and be heard, at once. */
  onNews(): void;
}

export class Upgrader {
  readonly #loop: Surroundings;
  #round: Round | undefined;

  constructor(loop: Surroundings) {
    this.#loop = loop;
  }

  /** A reload of the config makes another. */
  get #program(): Program {
    return this.#loop.agent().node.program as Program;
  }

  get #progress(): UpgradeProgress | undefined {
    return this.#loop.agent().memory.state.upgrade;
  }

  /** Before the first check-in: learns what has happened since the last process ended. */
  async catchUp(): Promise<void> {
    // A bake starts again when the daemon does.
    if (this.#progress && !this.#loop.once) this.#note(this.#progress.id, { run: this.#program.pid }, false);
    if (!(await this.#followTrial())) return;
    // Its unit may not have been started, or enabled, when the last agent was cut off.
    await (await this.#program.units()).start(JUDGE_UNIT);
  }

  /** After each round. It returns only when the agent is stopped, if it hands over to the judge. */
  async attend(round: Round): Promise<void> {
    const { tasks, once, signal } = this.#loop;
    const { node } = this.#loop.agent();
    this.#round = round;
    if (this.#progress?.state === "on_trial" || isOnTrial(this.#program)) {
      if (once) await this.#prove();
      else tasks.beside(this.#loop.agent(), WATCH, (stop) => this.#watchTrial(stop));
      return;
    }
    if (!round.reply || tasks.has(DOWNLOAD) || signal.aborted) return;
    const spec = upgradeSpecSchema.safeParse(round.reply.upgrade).data;
    if (this.#progress && this.#progress.id !== spec?.id && !(await this.#forget(round))) return;
    if (spec) await this.#follow(spec, round).catch((error: unknown) => this.#fail(spec, toFailure(error)));
    else if (round.reply.upgrade) node.log.warn("The hub asks for an upgrade in a form that this tugd cannot read.");
  }

  async #follow(spec: UpgradeSpec, round: Round): Promise<void> {
    const { node } = this.#loop.agent();
    const { failed, trial } = await readRecord(node);
    // The judge of the last one is still clearing up.
    if (trial && (await node.disk.stat(JUDGE_LINK))) return;
    const progress = this.#progress;
    const isPrepared =
      progress?.folder === folderName(spec) && !!(await node.disk.stat(join(VERSIONS, progress.folder)));
    const decision = decide(spec, {
      ...{ program: this.#program, keys: node.config.upgrade_keys, failed, progress, isPrepared },
      busy: isPrepared && !spec.wait && !hasEnded(progress) ? await this.#busy(round) : undefined,
      nowMs: node.clock.now(),
    });
    switch (decision.kind) {
      case "done":
        return this.#note(spec.id, { state: "succeeded", detail: `Runs ${spec.version}.` });
      case "refuse":
        return this.#fail(spec, decision.failure);
      case "download":
        this.#note(spec.id, { state: "downloading", detail: "" });
        return this.#loop.tasks.beside(this.#loop.agent(), DOWNLOAD, (stop) => this.#download(spec, stop));
      case "wait":
        return this.#note(spec.id, { state: "waiting", detail: decision.detail });
      case "take":
        return this.#take(spec, round);
    }
  }

  async #busy({ views, reply }: Round): Promise<string | undefined> {
    const { clock } = this.#loop.agent().node;
    const untilMs = clock.elapsed() + IDLE_PASS_MS;
    while (this.#loop.working().length > 0 && clock.elapsed() < untilMs) await clock.sleep(LOOK_MS / 10);
    const [stepping] = this.#loop.working();
    const halfDone = views.find(({ stack, observed }) => stack.journal.intent && !observed.paused)?.stack.name;
    if (stepping ?? halfDone) return `a step of ${stepping ?? halfDone}`;
    const held = reply?.specs.find(({ holds, move }) => holds.length > 0 || isOpen(move));
    if (held) return `the lockstep or move of ${held.stack}`;
    return this.#loop.tasks.isAtWork ? "a backup or a command" : undefined;
  }

  async #download(spec: UpgradeSpec, signal: AbortSignal): Promise<void> {
    const agent = this.#loop.agent();
    try {
      await (await import("./prepare.ts")).prepare(agent, spec, signal);
      this.#note(spec.id, { state: "waiting", detail: "Downloaded.", folder: folderName(spec) });
    } catch (error) {
      if (signal.aborted) return;
      const failure = toFailure(error);
      const missed = { count: (this.#progress?.missed?.count ?? 0) + 1, at: agent.node.clock.now() };
      if (!failure.temporary || missed.count >= DOWNLOAD_TRIES) return this.#fail(spec, failure);
      this.#note(spec.id, { state: "waiting", detail: `${failure.message} It will be tried again.`, missed });
    }
  }

  async #take(spec: UpgradeSpec, round: Round): Promise<void> {
    const { node, memory } = this.#loop.agent();
    const confirm = async (): Promise<boolean> => {
      this.#note(spec.id, { state: "on_trial", detail: "" }, false);
      const failure = await memory.save();
      if (failure) throw failure;
      // A window may have closed, or the rollout been aborted, since the reply.
      const wanted = upgradeSpecSchema.safeParse((await this.#loop.checkIn()).reply?.upgrade).data;
      return wanted?.id === spec.id && !wanted.wait;
    };
    const stacks = standingsOf(round, this.#loop.summaries()) ?? {};
    const { handOver } = await import("./hand-over.ts");
    const obstacle = await handOver(node, this.#program, { spec, stacks, confirm, signal: this.#loop.signal });
    if (obstacle) this.#note(spec.id, { state: "waiting", detail: `Waits for ${obstacle}.` });
  }

  /** Brings the progress in line with the record. Tells whether a trial is under way. */
  async #followTrial(): Promise<boolean> {
    const { node } = this.#loop.agent();
    const program = this.#program;
    const { trial, outcome } = await readRecord(node);
    if (program.trial && !(await ownTrial(node, program))) program.trial.hasPassed = true;
    const progress = this.#progress;
    const isJudged = trial !== undefined && (await node.disk.stat(JUDGE_LINK)) !== undefined;
    // The install line has overruled it.
    if (trial && !isJudged) await (await import("./hand-over.ts")).callOff(node, () => true);
    if (outcome && (isJudged || (progress?.state === "on_trial" && progress.id === outcome.id))) {
      this.#note(outcome.id, outcome, false);
    } else if (isJudged) {
      this.#note(trial.id, { state: "on_trial", detail: "" }, false);
      return true;
    } else if (progress?.state === "on_trial") {
      this.#note(progress.id, { state: "waiting", detail: "Its trial was called off." }, false);
    }
    return false;
  }

  async #watchTrial(signal: AbortSignal): Promise<void> {
    const { clock, log } = this.#loop.agent().node;
    while (await this.#followTrial()) {
      await this.#prove().catch((error: unknown) => log.warn(String(toFailure(error))));
      await clock.sleep(LOOK_MS, signal);
    }
    this.#loop.onNews();
  }

  async #prove(): Promise<void> {
    if (this.#round && isOnTrial(this.#program))
      await prove(this.#loop.agent().node, this.#program, this.#round, this.#loop.summaries());
  }

  /** For what the hub no longer asks for. Tells whether it is gone: how it ended stays until the hub has heard. */
  async #forget({ toldUpgrade }: Round): Promise<boolean> {
    const { node, memory } = this.#loop.agent();
    const progress = this.#progress;
    if (hasEnded(progress) && toldUpgrade !== progress) return false;
    if (progress?.folder && progress.state !== "succeeded") await removeVersion(node.disk, progress.folder);
    memory.state.upgrade = undefined;
    return true;
  }

  #fail({ id, version }: UpgradeSpec, { code, detail }: Failure): void {
    const { log, redactor } = this.#loop.agent().node;
    log.error(`${code}: Not upgraded to ${version}. ${detail}`, { code });
    this.#note(id, {
      state: "failed",
      code,
      detail: `${redactor.redact(detail)} ${this.#program.version} still runs.`,
    });
  }

  #note(id: string, change: Partial<UpgradeProgress>, isNews = true): void {
    const before = this.#progress?.id === id ? this.#progress : undefined;
    const after: UpgradeProgress = { id, state: "waiting", detail: "", ...before, ...change };
    if (JSON.stringify(after) === JSON.stringify(before)) return;
    this.#loop.agent().memory.state.upgrade = after;
    if (isNews) this.#loop.onNews();
  }
}
