import type { Command } from "commander";
import { EXIT } from "../../core/failures/policy.ts";
import { logFailure, logResult } from "../../node/agent/narrate.ts";
import { exitOf, type TickResult, tick } from "../../node/agent/tick.ts";
import type { Node } from "../../node/stack/node.ts";
import type { NodeFlags } from "../../platform/config.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { closeIfStillAlive, commandLog, type JsonFlag, print, runnable, stopSignal } from "../command.ts";
import { markUntypicalRun } from "../typical-run.ts";
import { nodeOptions, openNode } from "./context.ts";

interface Flags extends NodeFlags, JsonFlag {
  readonly prune?: boolean;
}

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd tick", "tugd tick --prune")
    .option("--prune", "also remove old releases, and the images that only they use")
    .action(run);
}

async function run(flags: Flags): Promise<void> {
  const { node } = await openNode(flags, commandLog("service"));
  const http = undiciHttp();
  try {
    const signal = stopSignal();
    const result = await tick(node, http, { signal, prune: flags.prune });
    if (result) return show(node, flags, result);
    node.log.info("Skipped: another tick or the daemon holds the agent lock.");
    if (flags.prune) {
      await (await import("../../node/stack/by-hand.ts")).pruneStacks(node, signal);
      node.log.info("Pruned the old releases.");
    }
    print(flags, { ok: true, skipped: true, stacks: [], failures: [] }, "");
  } finally {
    closeIfStillAlive(http, node.engine);
  }
}

function show(node: Node, flags: Flags, result: TickResult): void {
  const { config, redactor, log } = node;
  // Every stack's report fails alike when the hub goes away in mid-tick.
  const failures = [...new Map(result.failures.map((failure) => [String(failure), failure])).values()];
  for (const told of result.stacks) logResult(node, told);
  for (const failure of failures) logFailure(node, failure);
  if (result.stacks.length + failures.length === 0) log.info("Idle: nothing is applied on this node.");

  if (result.stacks.some(({ work }) => work)) markUntypicalRun();

  const { exitCode, failure } = exitOf(result, config.laptop_mode);
  process.exitCode = exitCode;
  const stacks = result.stacks.map((told) => ({
    stack: told.stack,
    result: told.result,
    sha: told.sha,
    running_sha: told.runningSha,
    code: told.failure?.code ?? null,
    detail: told.detail,
    containers: told.containers,
  }));
  const value = {
    ok: exitCode === EXIT.done,
    skipped: false,
    ...(failure && { code: failure.code, detail: redactor.redact(failure.detail) }),
    stacks,
    failures: failures.map(({ code, detail }) => ({ code, detail: redactor.redact(detail) })),
  };
  print(flags, value, "");
}
