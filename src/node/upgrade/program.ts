// What every agent knows of its own installation. All the rest of this folder is loaded only for an upgrade.
import { type Installation, KIT_HOME } from "../../platform/installation.ts";
import type { Units } from "../../platform/units.ts";

/** The tugd that runs. */
export interface Program extends Pick<Installation, "root" | "origin"> {
  readonly version: string;
  readonly arch: string;
  /** Absent when it runs on the host's Node. */
  readonly build?: string | undefined;
  readonly pid: number;
  /** Present if it began on trial. It then deploys nothing until it has passed. */
  readonly trial?: { hasPassed: boolean } | undefined;
  units(): Promise<Units>;
}

/** During a trial, a link to the old version's folder. */
export const JUDGE_LINK = `${KIT_HOME}/judge`;
export const JUDGE_UNIT = "tugd-upgrade.service";
export const UNITS_FOLDER = "/usr/local/lib/systemd/system";

export function isOnTrial(program: Program | undefined): boolean {
  return program?.trial?.hasPassed === false;
}
