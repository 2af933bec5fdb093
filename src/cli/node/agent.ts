import { on } from "node:events";
import type { Command } from "commander";
import { Failure } from "../../core/failure.ts";
import { serve } from "../../node/agent/daemon/service.ts";
import type { Node } from "../../node/stack/node.ts";
import type { NodeFlags } from "../../platform/config.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { systemdSupervisor } from "../../platform/systemd.ts";
import { keepHeapSmall } from "../../platform/v8-tuning.ts";
import { commandLog, type JsonFlag, print, runnable, stopSignal } from "../command.ts";
import { nodeOptions, openNode } from "./context.ts";

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd agent", "systemctl reload tugd-agent   # after a change to the config").action(
    run,
  );
}

async function run(flags: NodeFlags & JsonFlag): Promise<void> {
  const signal = stopSignal();
  const reloads = on(process, "SIGHUP", { signal });
  // With no listener left, a SIGHUP would kill a daemon that is finishing its last step.
  process.on("SIGHUP", () => undefined);
  const log = commandLog("service");
  const { node, paths, hasConfig } = await openNode(flags, log);
  const http = undiciHttp();
  keepHeapSmall();

  async function reopenNode(): Promise<Node> {
    const fresh = await openNode(flags, log, node.engine);
    // With no config a node is not production, which nobody means to say by moving a file away.
    if (hasConfig && !fresh.hasConfig) throw new Failure("CONFIG_INVALID", `${paths.configFile} is gone.`);
    return fresh.node;
  }

  try {
    await serve(node, { http, signal, reloads, reopenNode, supervisor: systemdSupervisor(log) });
    print(flags, { ok: true }, "");
  } finally {
    await Promise.all([http.close(), node.engine.close()]);
  }
}
