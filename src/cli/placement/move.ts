import type { Command } from "commander";
import { parseDurationMs } from "../../core/duration.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { systemClock } from "../../platform/clock.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import type { MoveProgress } from "../../protocol/placement/authority.ts";
import { inEnv, placementApi } from "../../protocol/routes/placement.ts";
import { commandLog, confirm, confirmForGood, print } from "../command.ts";
import { withHub } from "../operator/connect.ts";
import { usage } from "../usage.ts";
import { type PlacementFlags, placementCommand } from "./plan.ts";

interface MoveFlags extends PlacementFlags {
  readonly to?: string;
  readonly from?: string;
  readonly host?: string;
  readonly timeout: string;
  readonly cancel?: boolean;
  readonly withoutData?: boolean;
  readonly yes?: boolean;
}

const POLL_MS = 300;
const DATA_STAYS = "Data does not move: volumes and data/ stay on the old node, and the new one starts with its own.";
const STEPS: Partial<Record<MoveProgress["phase"], string>> = {
  pulling: "The new node is pulling it; it still runs on the old one.",
  pulled: "Checking that every node answers.",
  draining: "Taking it down on the old node.",
  starting: "The plan is saved; starting it on the new node.",
};

export function define(command: Command): void {
  placementCommand(
    command,
    "tugd placement move db --to web-2 --env prod",
    "tugd placement move db --cancel --env prod",
  )
    .argument("<stack>", "a placed stack")
    .option("--to <node>", "the node that is to run it")
    .option("--from <node>", "the instance to move, when the stack has several")
    .option("--host <host>", "the host in the new instance's endpoint URLs (default: that of the node's address)")
    .option("--timeout <duration>", "how long to watch; the move goes on afterwards", "15m")
    .option("--cancel", "end a move whose plan is not saved yet, and run the stack where it was")
    .option("--without-data", "move it although its volumes and data/ stay on the old node")
    .option("--yes", "do not ask first")
    .action((stack: string, flags: MoveFlags) => (flags.cancel ? cancel(stack, flags) : move(stack, flags)));
}

async function cancel(service: string, flags: MoveFlags): Promise<void> {
  await withHub(flags, (hub) => hub.call(inEnv(placementApi.cancelMove), { params: { env: flags.env, service } }));
  print(flags, { service, cancelled: true }, `Cancelled the move of ${service}. It stays where it was.`);
}

async function move(service: string, flags: MoveFlags): Promise<void> {
  const { to, from, host } = flags;
  if (!to) throw usage("No node to move to was given.", "Add --to NODE, or --cancel.");
  const timeoutMs = parseDurationMs(flags.timeout);
  const question = `Take ${service} down and start it on node ${to}?`;
  const stakes = `The volumes and data/ of ${service} stay on the old node, and node ${to} starts it with what it has there, or empty.`;
  await (flags.withoutData ? confirmForGood(flags, stakes, question) : confirm(flags, question));
  const end = await withHub(flags, async (hub) => {
    const body = { service, to, from, host, without_data: flags.withoutData };
    return follow(
      hub,
      flags,
      await hub.call(inEnv(placementApi.move), { params: { env: flags.env }, body }),
      timeoutMs,
    );
  });
  if (end.phase === "failed") throw new Failure("DEPLOY_FAILED", end.detail);
  print(
    flags,
    { ...end, note: DATA_STAYS },
    `The plan gives ${service} to node ${to}. ${end.detail}${flags.withoutData ? `\n${DATA_STAYS}` : ""}`,
  );
}

async function follow(
  hub: OperatorClient,
  flags: MoveFlags,
  first: MoveProgress,
  timeoutMs: number,
): Promise<MoveProgress> {
  const { service, to } = first;
  const deadline = systemClock.elapsed() + timeoutMs;
  const log = commandLog();
  let said = "";
  let progress = first;
  while (STEPS[progress.phase]) {
    const line = `${STEPS[progress.phase]} ${progress.detail}`.trim();
    if (line !== said) log.info(line, { stack: service });
    said = line;
    if (systemClock.elapsed() >= deadline) {
      throw new Failure("WAIT_TIMEOUT", `The move of ${service} is not finished. ${line}`, {
        remedy: "The hub goes on with it. Run this command again to watch, or with --cancel.",
      });
    }
    await systemClock.sleep(POLL_MS);
    progress = await hub
      .call(inEnv(placementApi.moveProgress), { params: { env: flags.env, service }, query: { to } })
      .catch((error: unknown) => {
        if (isFailure(error) && error.temporary) return progress;
        throw error;
      });
  }
  return progress;
}
