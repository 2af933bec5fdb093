import type { Command } from "commander";
import { MAX_TIMER_MS, parseDurationMs } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { systemClock } from "../../platform/clock.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import type { Retirement, RetiringStack } from "../../protocol/removal.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { commandLog, confirmForGood, print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, untilAnswered, withHub } from "./connect.ts";
import { count, reason } from "./format.ts";

interface Flags extends OperatorFlags {
  readonly dryRun?: boolean;
  readonly timeout: string;
  readonly yes?: boolean;
}

const POLL_MS = 500;
const FATES: Record<RetiringStack["fate"], string> = {
  to_take_down: "is taken down",
  going_down: "is going down",
  down: "is down",
  stays: "is left as it is",
};

export function define(command: Command): void {
  operatorCommand(command, "tugd node retire web1 --dry-run", "tugd node retire web1 --yes")
    .argument("<node>", "the node's id")
    .option("--dry-run", "show what runs there and what data would stay, and change nothing")
    .option("--timeout <duration>", "how long to wait for its stacks to go down", "15m")
    .option("--yes", "do not ask")
    .action(run);
}

async function run(node: string, flags: Flags): Promise<void> {
  const timeoutMs = Math.min(parseDurationMs(flags.timeout), MAX_TIMER_MS);
  await withHub(flags, async (hub) => {
    const before = await hub.call(fleetApi.retirement, { params: { node } });
    if (before.retired) return print(flags, before, `${node} is revoked already. ${leftovers(before)}`.trim());
    if (flags.dryRun)
      return print(flags, before, [overview(before), ...before.obstacles, "Nothing was changed."].join("\n"));
    for (const line of overview(before).split("\n")) commandLog().info(line);
    if (before.obstacles.length > 0) {
      throw new Failure("CONFLICT", [`${node} cannot be retired yet.`, ...before.obstacles].join("\n  "), {
        remedy: "Nothing was changed.",
      });
    }
    await confirmForGood(flags, stakesOf(before), "Retire it?");
    await follow(hub, node, AbortSignal.timeout(timeoutMs));
    // Once it is revoked, the hub no longer lists what is down there.
    const stacks = before.stacks.map((one) => (one.fate === "stays" ? one : { ...one, fate: "down", state: "down" }));
    const text = [`Retired ${node}.`, leftovers(before), "Rotate the secrets that it could read."];
    print(flags, { ...before, stacks, in_plan: false, retired: true }, text.filter(Boolean).join(" "));
  });
}

function overview({ node_id, stacks }: Retirement): string {
  if (stacks.length === 0) return `${node_id} has no stacks.`;
  const rows = stacks.map(({ stack, state, fate, elsewhere, data }) => [
    stack,
    state,
    FATES[fate],
    fate === "stays" ? "-" : elsewhere > 0 ? count(elsewhere, "node") : "nowhere",
    data === null ? "not reported" : someOf(data.map(({ service, target }) => `${service} at ${target}`)) || "none",
  ]);
  return table(["STACK", "STATE", "IT", "ELSEWHERE", "DATA THAT STAYS ON THE HOST"], rows);
}

function namesOf(stacks: readonly RetiringStack[]): string {
  return stacks.map(({ stack }) => stack).join(", ");
}

function stakesOf({ node_id, stacks, in_plan }: Retirement): string {
  const running = stacks.filter(({ fate }) => fate === "to_take_down");
  const last = running.filter(({ elsewhere }) => elsewhere === 0);
  const parts = [
    running.length > 0 && `This takes ${namesOf(running)} down on ${node_id}.`,
    last.length > 0 && `No other node runs ${namesOf(last)}.`,
    `${node_id} ${in_plan ? "leaves the plan and " : ""}loses its access to the hub and to secrets. No data is deleted.`,
  ];
  return parts.filter(Boolean).join(" ");
}

function leftovers({ stacks }: Retirement): string {
  const staying = stacks.filter(({ fate }) => fate === "stays");
  const withData = stacks.filter(({ data }) => data?.length);
  const parts = [
    staying.length > 0 && `Left there, unmanaged: ${namesOf(staying)}.`,
    withData.length > 0 && `The data of ${namesOf(withData)} is still on its disk: \`tugd status\` there says where.`,
  ];
  return parts.filter(Boolean).join(" ");
}

async function follow(hub: OperatorClient, node: string, signal: AbortSignal): Promise<void> {
  const again = `${node} is not revoked. Run this command again to go on.`;
  let waiting = "";
  while (true) {
    const now = await untilAnswered(() => hub.call(fleetApi.retireNode, { params: { node }, signal }), signal);
    if (now?.retired) return;
    if (!now) throw new Failure("WAIT_TIMEOUT", `The time is up. ${waiting}`.trim(), { remedy: again });
    const going = now.stacks.filter(({ fate }) => fate === "going_down");
    const failed = going.find(({ state }) => state === "failed");
    if (failed) {
      throw new Failure("DEPLOY_FAILED", `${failed.stack} did not go down on ${node}: ${reason(failed)}`, {
        remedy: `Try it again with \`tugd down ${failed.stack} --env ${now.env_id} --node ${node} --wait\`. ${again}`,
      });
    }
    const line = going.length > 0 ? `Waiting for ${node} to take down ${namesOf(going)}.` : "";
    if (line && line !== waiting) commandLog().info(line);
    waiting = line;
    await systemClock.sleep(POLL_MS);
  }
}
