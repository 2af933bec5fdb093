// The new version's side of a trial: it writes nothing that the old one cannot read, and shows that it works.
import { basename, relative } from "node:path";
import { Failure } from "../../core/failure.ts";
import type { FailureCode } from "../../core/failures/table.ts";
import { clipped } from "../../core/text.ts";
import type { Disk } from "../../platform/disk.ts";
import type { Round } from "../agent/check-in.ts";
import type { Node } from "../stack/node.ts";
import type { StackResult } from "../stack/result.ts";
import { JUDGE_LINK, type Program } from "./program.ts";
import { type Place, readRecord, type Standings, type Trial, writeProof } from "./record.ts";

const OWN_FAULTS: readonly (FailureCode | undefined)[] = ["INTERNAL", "STATE_DAMAGED", "STATE_TOO_NEW"];
const MAX_TROUBLE_CHARS = 300;

/** The trial that this program has yet to pass. */
export async function ownTrial(place: Place, { root }: Program): Promise<Trial | undefined> {
  const { trial, outcome } = await readRecord(place);
  const isOwn = trial?.to.folder === basename(root) && outcome?.state !== "succeeded";
  return isOwn && (await place.disk.stat(JUDGE_LINK)) ? trial : undefined;
}

/** For any command that finds the judge's link. */
export async function underTrial(place: Place, program: Program): Promise<{ disk: Disk; program: Program }> {
  if (!(await ownTrial(place, program))) return { disk: place.disk, program };
  const tried = { ...program, trial: { hasPassed: false } };
  return { disk: guardedDisk(place, tried), program: tried };
}

/** Refuses to write a state file in a newer format than the old version reads, for as long as the trial lasts. */
function guardedDisk(place: Place, program: Program): Disk {
  const { disk, stateDir } = place;
  return {
    ...disk,
    async write(path, content, mode) {
      const format = typeof content === "string" && /^\{\s*"format": ?(\d+)/.exec(content)?.[1];
      const trial = format && !program.trial?.hasPassed ? await ownTrial(place, program) : undefined;
      const file = relative(stateDir, path);
      const newest = Object.entries(trial?.formats ?? {}).find(([pattern]) => matches(pattern, file))?.[1];
      if (!trial || newest === undefined || Number(format) <= newest) return disk.write(path, content, mode);
      const fact = `${path} is not written, for ${trial.from.version} could not read it after going back.`;
      throw new Failure("UPGRADE_PENDING", fact, { remedy: `It will be, once ${trial.to.version} has passed.` });
    },
  };
}

/** `*` stands for any part of one name. */
export function matches(pattern: string, path: string): boolean {
  return new RegExp(`^${pattern.replaceAll(".", "\\.").replaceAll("*", "[^/]+")}$`).test(path);
}

/** `undefined` until each stack has had its pass. */
export function standingsOf({ views }: Round, summaries: readonly StackResult[]): Standings | undefined {
  const standings: Standings = {};
  for (const { stack, observed, damage } of views) {
    const summary = summaries.find((one) => one.stack === stack.name);
    if (!summary) return undefined;
    const fault = [damage?.code, summary.failure?.code].find((code) => OWN_FAULTS.includes(code));
    standings[stack.name] = { healthy: observed.health?.health === "healthy", fault };
  }
  return standings;
}

export function prove(node: Node, { pid }: Program, round: Round, summaries: readonly StackResult[]): Promise<void> {
  const trouble = round.failure ?? round.reply?.faults[0];
  return writeProof(node, {
    pid,
    beat: node.clock.elapsed(),
    checked_in: round.reply !== undefined && !trouble,
    trouble: trouble && clipped(node.redactor.redact(`${trouble.code}: ${trouble.message}`), MAX_TROUBLE_CHARS),
    stacks: standingsOf(round, summaries),
  });
}
