import type { Command } from "commander";
import { hubPath } from "../../clients/operator.ts";
import { parseDurationMs } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { auditSchema, rolloutListSchema, rolloutStatusSchema } from "../../protocol/rollout-operator.ts";
import { confirm, print } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { waitForRollout } from "./follow.ts";
import { defineReceipts } from "./receipts.ts";
import { showAudit, showList, showStatus } from "./show.ts";

const EXAMPLE_ID = "ro-3f9c2a71d0";

export function define(command: Command): void {
  command.addHelpText("after", `\nExample:\n  tugd rollout status ${EXAMPLE_ID} --wait`);
  const about = (name: string, summary: string): Command =>
    operatorCommand(command.command(name).description(summary), `tugd rollout ${name} ${EXAMPLE_ID}`).argument(
      "<id>",
      "the rollout, as `tugd rollout list` shows it",
    );

  operatorCommand(
    command.command("list").description("List rollouts, the open ones first"),
    "tugd rollout list --env prod",
  )
    .option("--env <env>", "only this environment's")
    .option("--stack <stack>", "only this stack's")
    .option("--limit <count>", "at most this many", "50")
    .action(list);
  about("status", "Show a rollout's nodes, and its waves or rounds")
    .option("--wait", "follow it to its end, and exit with its outcome")
    .option("--timeout <duration>", "how long --wait waits", "15m")
    .action(status);
  about("pause", "Begin no further wave, and give no clearance").action((id, flags) => control("pause", id, flags));
  about("resume", "Let a paused rollout go on").action((id, flags) => control("resume", id, flags));
  about("abort", "Stop a rollout and take its nodes back").option("--yes", "do not ask first").action(abort);
  about("audit", "Replay a lockstep rollout's record and check every anchor").action(audit);
  defineReceipts(
    command.command("receipts").description("On a node: compare its installation receipts with the hub's"),
  );
}

async function list(flags: OperatorFlags & { env?: string; stack?: string; limit: string }): Promise<void> {
  const query = { env: flags.env, stack: flags.stack, limit: flags.limit };
  const reply = await withHub(flags, (hub) => hub.call("GET", "/v1/rollouts", { query, reply: rolloutListSchema }));
  print(flags, reply, showList(reply.rollouts, Date.now()));
}

function status(id: string, flags: OperatorFlags & { wait?: boolean; timeout: string }): Promise<void> {
  const timeoutMs = parseDurationMs(flags.timeout);
  return withHub(flags, async (hub) => {
    if (flags.wait) return waitForRollout(hub, id, { ...flags, timeoutMs });
    const reply = await hub.call("GET", hubPath`/v1/rollouts/${id}`, { reply: rolloutStatusSchema });
    print(flags, reply, showStatus(reply, Date.now()));
  });
}

async function control(verb: string, id: string, flags: OperatorFlags): Promise<void> {
  const path = hubPath`/v1/rollouts/${id}/${verb}`;
  const reply = await withHub(flags, (hub) => hub.call("POST", path, { reply: rolloutStatusSchema }));
  print(flags, reply, showStatus(reply, Date.now()));
}

async function abort(id: string, flags: OperatorFlags & { yes?: boolean }): Promise<void> {
  await confirm(flags, `Abort rollout ${id}, and take every updated node back?`);
  await control("abort", id, flags);
}

async function audit(id: string, flags: OperatorFlags): Promise<void> {
  const reply = await withHub(flags, (hub) =>
    hub.call("GET", hubPath`/v1/rollouts/${id}/audit`, { reply: auditSchema }),
  );
  print(flags, reply, showAudit(reply));
  if (reply.ok) return;
  throw new Failure("AUTHORITY_DAMAGED", `The record of rollout ${id} is damaged: ${reply.problem}.`, {
    remedy: "Run `tugd rollout receipts` on its nodes to see what they were told, and check the hub's database.",
  });
}
