// The old agent's last act: it records the trial, calls the judge, and begins nothing more until that has stopped it.
import { basename } from "node:path";
import { Failure } from "../../core/failure.ts";
import type { Lock } from "../../platform/locks.ts";
import { folderName } from "../../protocol/packages.ts";
import type { UpgradeSpec } from "../../protocol/upgrade.ts";
import type { Node } from "../stack/node.ts";
import { listStacks, stackPaths } from "../stack/state/paths.ts";
import { dropKeptState, readableFormats } from "./formats.ts";
import { JUDGE_LINK, JUDGE_UNIT, type Program } from "./program.ts";
import { judgeLock, readRecord, type Standings, type Trial, writeRecord } from "./record.ts";
import { MODES, setLink } from "./versions.ts";

const JUDGE_WAIT_MS = 90_000;

export interface HandOver {
  readonly spec: UpgradeSpec;
  readonly stacks: Standings;
  /** Fires when the agent is stopped. */
  readonly signal: AbortSignal;
  /** Tells the hub that the trial begins, and gives whether it is still wanted. */
  confirm(): Promise<boolean>;
}

/** Gives what it has to wait for, if it cannot begin. */
export async function handOver(node: Node, program: Program, given: HandOver): Promise<string | undefined> {
  const { disk, locks, clock, config } = node;
  const { spec, stacks, signal } = given;
  const mode = await modeOf(program);
  if (!mode) return "tugd-agent.service or tugd-tick.timer: this tugd was started by hand";
  const held: Lock[] = [];
  try {
    for (const name of await listStacks(disk, node.stateDir)) {
      const paths = stackPaths(node.stateDir, name);
      for (const path of [paths.lock, paths.backupLock]) {
        const lock = await locks.tryAcquire(path);
        if (!lock) return `a command that is at work on ${name}`;
        held.push(lock);
      }
    }
    if (!(await given.confirm())) return "the hub to confirm it";
    const trial: Trial = {
      ...{ id: spec.id, mode, boot_id: node.bootId, stacks, formats: readableFormats() },
      from: { version: program.version, folder: basename(program.root) },
      to: { version: spec.version, folder: folderName(spec), build: spec.build },
      deadline_ms: config.upgrade.deadline_s * 1000,
      steady_ms: config.upgrade.steady_s * 1000,
    };
    await setLink(disk, JUDGE_LINK, trial.from.folder);
    await writeRecord(node, { failed: (await readRecord(node)).failed, trial });
    try {
      await (await program.units()).start(JUDGE_UNIT);
      await clock.sleep(JUDGE_WAIT_MS, signal);
      throw new Failure("UPGRADE_FAILED", `${JUDGE_UNIT} did not begin the trial. Nothing was changed.`, {
        remedy: `See \`journalctl -u ${JUDGE_UNIT}\`.`,
      });
    } catch (error) {
      if (!signal.aborted && (await callOff(node, ({ begun }) => !begun))) throw error;
      return undefined;
    }
  } finally {
    for (const lock of held) lock.release();
  }
}

/** Only what systemd runs can the judge stop, and start again. */
async function modeOf({ units, pid }: Program): Promise<Trial["mode"] | undefined> {
  for (const mode of ["daemon", "timer"] as const)
    if ((await (await units()).show(MODES[mode].runs)).pid === pid) return mode;
  return undefined;
}

/** Ends a trial that no judge is at work on, if it is one that none will end. Tells whether it did. */
export async function callOff(node: Node, isOrphan: (trial: Trial) => boolean): Promise<boolean> {
  const lock = await node.locks.tryAcquire(judgeLock(node));
  if (!lock) return false;
  try {
    const { trial, ...rest } = await readRecord(node);
    if (!trial || !isOrphan(trial)) return false;
    await node.disk.remove(JUDGE_LINK);
    await dropKeptState(node);
    await writeRecord(node, rest);
    return true;
  } finally {
    lock.release();
  }
}
