import { Failure } from "../core/failure.ts";
import { type ProcessResult, runProcess } from "./run-process.ts";

export interface UnitState {
  /** Of its main process, also after that has ended; 0 if systemd knows of none. */
  readonly pid: number;
  /** A one-shot is `starting` for as long as it runs. */
  readonly phase: "starting" | "ready" | "ended";
  /** How its main process ended. Absent if a signal ended it. */
  readonly exitCode?: number | undefined;
}

/** This host's systemd. */
export interface Units {
  show(unit: string): Promise<UnitState>;
  /** It does not wait for them. One that runs is left as it is. */
  start(...units: string[]): Promise<void>;
  /** Returns once they have ended. What has not by `graceMs` is killed. */
  stop(units: readonly string[], graceMs: number): Promise<void>;
  enable(unit: string): Promise<void>;
  /** Reads the unit files again. */
  reload(): Promise<void>;
}

const TIMEOUT_MS = 60_000;
/** `CLD_EXITED` of waitid(2). */
const EXITED = "1";

function systemctl(args: readonly string[], timeoutMs = TIMEOUT_MS): Promise<ProcessResult> {
  return runProcess({ argv: ["systemctl", ...args], env: { PATH: process.env.PATH ?? "/usr/bin:/bin" }, timeoutMs });
}

async function must(...args: string[]): Promise<string> {
  const { ok, stdout, stderr } = await systemctl(args);
  if (ok) return stdout;
  throw new Failure("UPGRADE_FAILED", `\`systemctl ${args.join(" ")}\` failed: ${stderr.trim() || "it timed out."}`);
}

export const systemUnits: Units = {
  async show(unit) {
    const lines = await must("show", "--property=ActiveState,SubState,ExecMainPID,ExecMainCode,ExecMainStatus", unit);
    const shown: Record<string, string> = Object.fromEntries(lines.split("\n").map((line) => line.split("=")));
    const isReady = shown.ActiveState === "active" || shown.ActiveState === "reloading";
    return {
      pid: Number(shown.ExecMainPID),
      phase: isReady ? "ready" : shown.SubState?.startsWith("start") ? "starting" : "ended",
      exitCode: shown.ExecMainCode === EXITED ? Number(shown.ExecMainStatus) : undefined,
    };
  },
  start: async (...units) => void (await must("start", "--no-block", ...units)),
  async stop(units, graceMs) {
    if ((await systemctl(["stop", ...units], graceMs)).ok) return;
    // It fails for those that have no process left.
    for (const unit of units) await systemctl(["kill", "--signal=SIGKILL", unit]);
    await must("stop", ...units);
  },
  enable: async (unit) => void (await must("enable", "--no-reload", unit)),
  reload: async () => void (await must("daemon-reload")),
};
