import { type Command, Option } from "commander";
import { parseDurationMs } from "../../core/duration.ts";
import { parseWaves } from "../../hub/rollouts/rules/waves.ts";
import type { BodyOf } from "../../protocol/routes/contract.ts";
import type { stackApi } from "../../protocol/routes/stacks.ts";
import { repeatable } from "../command.ts";
import { usage } from "../usage.ts";

export interface RolloutFlags {
  readonly waves?: string;
  readonly bake?: string;
  readonly maxFailures?: string;
  readonly lockstep?: boolean;
  readonly witness?: string[];
  readonly deadline?: string;
  readonly switchDeadline?: string;
  readonly allowOffline?: boolean;
}

function addOptions(command: Command, ...options: Option[]): Command {
  for (const option of options) command.addOption(option.helpGroup("Rolling out:"));
  return command;
}

export function waveOptions(command: Command): Command {
  return addOptions(
    command,
    new Option("--waves <sizes>", "go in waves: the total of nodes after each, such as 1,25%,100%"),
    new Option("--bake <duration>", "how long a wave must stay healthy before the next (default: 0s)"),
    new Option("--max-failures <count>", "how many nodes may fail without halting the waves (default: 0)"),
  );
}

export function lockstepOptions(command: Command): Command {
  return addOptions(
    command,
    new Option("--lockstep", "switch no node until every one holds the release ready"),
    new Option("--witness <node>", "a node that runs nothing but must certify (repeatable)").argParser(repeatable),
    new Option("--deadline <duration>", "abort a lockstep that has no clearance by then (default: 10m, or five ticks)"),
    new Option(
      "--switch-deadline <duration>",
      "go back unless all have switched this long after it (default: the same, plus what jobs and health checks may take)",
    ),
  );
}

/** The fields that these flags add to a publish or a refresh. */
export function rolloutRequest(flags: RolloutFlags): Pick<BodyOf<typeof stackApi.publish>, "waves" | "lockstep"> {
  const { waves, bake, maxFailures, lockstep, witness, deadline, switchDeadline } = flags;
  if (waves !== undefined && lockstep)
    throw usage("A rollout goes in waves or in lockstep.", "Leave one of the two out.");
  if (flags.allowOffline && (waves !== undefined || lockstep)) {
    throw usage(
      "A rollout never passes over an offline node.",
      "Leave out --allow-offline, and select nodes with --node or --label.",
    );
  }
  if (waves === undefined) refuseStray("--waves", { "--bake": bake, "--max-failures": maxFailures });
  if (!lockstep)
    refuseStray("--lockstep", { "--witness": witness, "--deadline": deadline, "--switch-deadline": switchDeadline });
  if (lockstep) {
    return {
      lockstep: { witnesses: witness, deadline_s: seconds(deadline), switch_deadline_s: seconds(switchDeadline) },
    };
  }
  if (waves === undefined) return {};
  parseWaves(waves);
  if (!/^\d+$/.test(maxFailures ?? "0")) {
    throw usage(`${JSON.stringify(maxFailures)} is not a count.`, "Give --max-failures a whole number of nodes.");
  }
  return { waves: { sizes: waves, bake_s: seconds(bake), max_failures: Number(maxFailures ?? 0) } };
}

function seconds(duration: string | undefined): number | undefined {
  return duration === undefined ? undefined : parseDurationMs(duration) / 1000;
}

function refuseStray(needed: string, given: Record<string, unknown>): void {
  const stray = Object.keys(given).find((flag) => given[flag] !== undefined);
  if (stray) throw usage(`${stray} has no meaning without ${needed}.`, `Add ${needed}, or leave ${stray} out.`);
}
