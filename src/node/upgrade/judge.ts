// The old version, run by a unit of its own: it switches to the new one, watches that, and goes back unless it passes.
// It may be cut off anywhere. The next judge then finds the trial in the record, and ends it.
import { dirname } from "node:path";
import { Failure, toFailure } from "../../core/failure.ts";
import type { Units } from "../../platform/units.ts";
import type { Node } from "../stack/node.ts";
import { dropKeptState, keepState, restoreState, unreadableFiles } from "./formats.ts";
import { isEngineAway } from "./probe.ts";
import { JUDGE_LINK, JUDGE_UNIT } from "./program.ts";
import {
  judgeLock,
  proofFile,
  readProof,
  readRecord,
  type Trial,
  type UpgradeRecord,
  type Verdict,
  writeRecord,
} from "./record.ts";
import { outcomeOf, type Seen, verdictAtStart, verdictOn } from "./verdict.ts";
import { CURRENT_LINK, installUnits, MODES, pointsAt, prune, removeVersion, setLink, stageLink } from "./versions.ts";

const LOOK_MS = 500;
const TICK_EVERY_MS = 5000;
const PROBE_EVERY_MS = 2000;
/** The old agent is idle by then, and what a version on trial does may be cut off anywhere. */
const STOP_GRACE_MS = 20_000;
const FAILED_KEPT = 20;
const ENDPOINT_UNIT = "tugd-endpoint.service";
const BOOT_UNITS = "/etc/systemd/system/multi-user.target.wants";

export interface Court extends Pick<Node, "disk" | "stateDir" | "engine" | "locks" | "clock" | "log" | "bootId"> {
  readonly units: Units;
  /** Whether the hub is out of reach for this version now. */
  isHubAway(): Promise<boolean>;
}

/** Gives the trial's outcome, if there was one. It throws if it must be run again. */
export async function judge(court: Court): Promise<UpgradeRecord["outcome"]> {
  const lock = await court.locks.tryAcquire(judgeLock(court));
  if (!lock) throw new Failure("UPGRADE_PENDING", "Another tugd is at work on the trial.");
  try {
    const record = await readRecord(court);
    const outcome = record.trial && (await finish(court, record, record.trial));
    await court.disk.remove(JUDGE_LINK);
    return outcome;
  } finally {
    lock.release();
  }
}

async function finish(court: Court, before: UpgradeRecord, trial: Trial): Promise<UpgradeRecord["outcome"]> {
  const { disk, units, log } = court;
  const verdict = verdictAtStart(trial, court.bootId) ?? (await hold(court, before, trial));
  const outcome = outcomeOf(trial, verdict);
  const others = before.failed.filter((build) => build !== trial.to.build);
  const failed = verdict.kind === "failed" ? [...others, trial.to.build].slice(-FAILED_KEPT) : others;
  const record = { failed, trial: { ...trial, verdict }, outcome };
  try {
    if (verdict.kind !== "passed") {
      // Going back must not depend on room for this.
      await writeRecord(court, { ...record, outcome: before.outcome }).catch(() => undefined);
      await goBack(court, trial, verdict);
    }
    await writeRecord(court, record);
  } finally {
    // For the timer, this is also the tick that tells the hub.
    await units.start(...MODES[trial.mode].all);
  }
  log[verdict.kind === "passed" ? "info" : "error"](outcome.detail, { code: outcome.code });
  if (verdict.kind === "passed") {
    await installUnits(disk, units, trial.to.folder, true);
    // A command that someone started before the switch still runs from the old folder.
    await prune(disk, [trial.from.folder]);
  }
  await dropKeptState(court);
  for (const path of [proofFile(court), `${CURRENT_LINK}.next`]) await disk.remove(path);
  await writeRecord(court, { failed, outcome });
  return outcome;
}

async function hold(court: Court, record: UpgradeRecord, trial: Trial): Promise<Verdict> {
  const { disk, units, log } = court;
  const { from, to, mode } = trial;
  try {
    await units.enable(JUDGE_UNIT);
    for (const folder of [BOOT_UNITS, dirname(BOOT_UNITS)]) await disk.sync(folder);
    await writeRecord(court, { ...record, trial: { ...trial, begun: true } });
    log.info(`Putting ${to.version} on trial, in place of ${from.version}.`);
    await stopAgent(court, trial);
    await keepState(court);
    await disk.remove(proofFile(court));
    await setLink(disk, CURRENT_LINK, to.folder);
    await stageLink(disk, CURRENT_LINK, from.folder);
    await installUnits(disk, units, to.folder);
    const { pid: oldPid } = await units.show(MODES[mode].runs);
    await units.start(...MODES[mode].all);
    return await watch(court, trial, oldPid);
  } catch (error) {
    const { code, message } = toFailure(error);
    return { kind: "failed", reason: `the trial broke off (${code}: ${message})` };
  }
}

async function watch(court: Court, trial: Trial, oldPid: number): Promise<Verdict> {
  const { clock, units } = court;
  const { runs } = MODES[trial.mode];
  const beganMs = clock.elapsed();
  const over = new AbortController();
  const hub = watchFor(court, court.isHubAway, over.signal);
  const engine = watchFor(court, () => isEngineAway(court), over.signal);
  let seen: Seen | undefined;
  try {
    for (let tickedMs = 0; ; await clock.sleep(LOOK_MS)) {
      const shown = await units.show(runs);
      const unit = shown.pid === 0 || shown.pid === oldPid ? undefined : shown;
      const proof = await readProof(court);
      const nowMs = clock.elapsed() - beganMs;
      const isNewProof = proof?.beat !== seen?.proof?.beat || proof?.pid !== seen?.proof?.pid;
      seen = {
        ...{ nowMs, unit, proof, hubWasAway: hub.wasAway, engineWasAway: engine.wasAway },
        firstPid: seen?.firstPid ?? unit?.pid,
        provenMs: isNewProof ? nowMs : (seen?.provenMs ?? 0),
        unreadable: await unreadableFiles(court),
      };
      const verdict = verdictOn(trial, seen);
      if (verdict) return verdict;
      // The timer's own pace would make a trial take minutes.
      if (unit?.phase === "ended" && nowMs - tickedMs >= Math.min(TICK_EVERY_MS, trial.steady_ms)) {
        tickedMs = nowMs;
        await units.start(runs);
      }
    }
  } finally {
    over.abort();
  }
}

/** All through the trial: the new version may still be backing off from an outage that is over by the deadline. */
function watchFor({ clock }: Court, isAway: () => Promise<boolean>, signal: AbortSignal): { wasAway: boolean } {
  const watched = { wasAway: false };
  const probe = async (): Promise<void> => {
    while (!watched.wasAway) {
      watched.wasAway = await isAway();
      await clock.sleep(PROBE_EVERY_MS, signal);
    }
  };
  probe().catch(() => undefined);
  return watched;
}

/** The link goes last, so that the old version never starts on what the new one has left. */
async function goBack(court: Court, trial: Trial, { kind }: Verdict): Promise<void> {
  const { disk, units, log } = court;
  const { from, to } = trial;
  if (await pointsAt(disk, CURRENT_LINK, to.folder)) {
    const warn = (error: unknown): void => log.warn(String(toFailure(error)));
    await installUnits(disk, units, from.folder).catch(warn);
    await stopAgent(court, trial).catch(warn);
    await restoreState(court).catch(warn);
    await setLink(disk, CURRENT_LINK, from.folder);
  }
  if (kind === "failed") await removeVersion(disk, to.folder);
  // Again, now that there is room.
  await installUnits(disk, units, from.folder);
}

/** The endpoint's socket stays open, and starts whichever version is in use. */
function stopAgent({ units }: Court, { mode }: Trial): Promise<void> {
  return units.stop([...MODES[mode].all, ENDPOINT_UNIT], STOP_GRACE_MS);
}
