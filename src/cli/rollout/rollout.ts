import type { Command } from "commander";
import { parseDurationMs } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import type { RolloutSummary } from "../../protocol/rollouts/operator.ts";
import { rolloutApi } from "../../protocol/routes/rollouts.ts";
import { confirm, print } from "../command.ts";
import { dryRunOption } from "../operator/change.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { usage } from "../usage.ts";
import { waitForRollout, withRunning } from "./follow.ts";
import { defineReceipts } from "./receipts.ts";
import { showAudit, showList, showStatus } from "./show.ts";

interface Flags extends OperatorFlags {
  readonly env?: string;
  readonly stack?: string;
  readonly limit?: string;
  readonly wait?: boolean;
  readonly timeout?: string;
  readonly yes?: boolean;
  readonly dryRun?: boolean;
}

type Action = (hub: OperatorClient, id: string, flags: Flags) => Promise<void>;

const EXAMPLE_ID = "ro-3f9c2a71d0";

export function define(command: Command): void {
  command.addHelpText("after", `\nExample:\n  tugd rollout status ${EXAMPLE_ID} --wait`);
  const add = (name: string, summary: string, example: string): Command =>
    operatorCommand(command.command(name).description(summary), `tugd rollout ${name} ${example}`)
      .option("--env <env>", "only this environment's rollouts")
      .option("--stack <stack>", "only this stack's rollouts");
  const about = (name: string, summary: string, action: Action): Command =>
    add(name, summary, EXAMPLE_ID)
      .argument("[id]", "from `tugd rollout list` (default: the one that is open, else the newest)")
      .action((id: string | undefined, flags: Flags) =>
        withHub(flags, async (hub) => action(hub, id ?? (await choose(hub, flags)), flags)),
      );

  add("list", "List rollouts, the open ones first", "--env prod")
    .option("--limit <count>", "at most this many (default: 50)")
    .action(async (flags: Flags) => {
      const rollouts = await withHub(flags, (hub) => list(hub, flags));
      print(flags, { rollouts }, showList(rollouts, Date.now()));
    });
  about("status", "Show a rollout's nodes, and its waves or rounds", status)
    .option("--wait", "follow it to its end, and exit with its outcome")
    .option("--timeout <duration>", "how long --wait waits (default: 15m, or until a lockstep's deadline)");
  about("pause", "Begin no further wave, and give no clearance", control("pause")).addOption(dryRunOption());
  about("resume", "Let a paused rollout go on", control("resume")).addOption(dryRunOption());
  about("abort", "Stop a rollout and take its nodes back", abort)
    .option("--yes", "do not ask")
    .addOption(dryRunOption());
  about("audit", "Replay a lockstep rollout's record and check every anchor", audit);
  defineReceipts(
    command.command("receipts").description("On a node: compare its installation receipts with the hub's"),
  );
}

async function list(hub: OperatorClient, { env, stack, limit }: Flags): Promise<RolloutSummary[]> {
  return (await hub.call(rolloutApi.list, { query: { env, stack, limit } })).rollouts;
}

async function choose(hub: OperatorClient, flags: Flags): Promise<string> {
  const rollouts = await list(hub, flags);
  const open = rollouts
    .filter(({ ended_at }) => !ended_at)
    .map(({ id, stack, env_id }) => `${id} (${stack} in ${env_id})`);
  if (open.length > 1) {
    throw usage(`Several rollouts are open: ${someOf(open)}.`, "Name one, or give --env and --stack.");
  }
  if (rollouts[0]) return rollouts[0].id;
  throw new Failure("NOT_FOUND", "There is no such rollout.", {
    remedy: "Start one with `tugd publish --waves` or `--lockstep`.",
  });
}

async function status(hub: OperatorClient, id: string, flags: Flags): Promise<void> {
  if (flags.wait) return waitForRollout(hub, id, { ...flags, timeoutMs: parseDurationMs(flags.timeout ?? "15m") });
  const reply = await withRunning(hub, await hub.call(rolloutApi.status, { params: { id } }));
  print(flags, reply, showStatus(reply, Date.now()));
}

function control(verb: "pause" | "resume" | "abort"): Action {
  return async (hub, id, flags) => {
    const changed = await hub.call(rolloutApi[verb], { params: { id }, body: { dry_run: flags.dryRun } });
    if (flags.dryRun)
      return print(
        flags,
        { ...changed, dry_run: true },
        `Rollout ${id} would be ${changed.state}.\nNothing was changed.`,
      );
    const reply = await withRunning(hub, changed);
    print(flags, reply, showStatus(reply, Date.now()));
  };
}

async function abort(hub: OperatorClient, id: string, flags: Flags): Promise<void> {
  const { version } = await hub.call(rolloutApi.status, { params: { id } });
  const fate = version ? `leave ${version} where it has passed its trial` : "take every updated node back";
  if (!flags.dryRun) await confirm(flags, `Abort rollout ${id}, and ${fate}?`);
  await control("abort")(hub, id, flags);
}

async function audit(hub: OperatorClient, id: string, flags: Flags): Promise<void> {
  const reply = await hub.call(rolloutApi.audit, { params: { id } });
  print(flags, reply, showAudit(reply));
  if (reply.ok) return;
  throw new Failure("AUTHORITY_DAMAGED", `The record of rollout ${id} is damaged: ${reply.problem}.`, {
    remedy: "Run `tugd rollout receipts` on its nodes to see what they were told, and check the hub's database.",
  });
}
