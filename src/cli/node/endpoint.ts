import type { Command } from "commander";
import { parseDurationMs } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { openEndpoint } from "../../node/gates/placement/endpoint.ts";
import { enforcerOf } from "../../node/gates/placement/enforcer.ts";
import type { NodeFlags } from "../../platform/config.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { readPlacementToken } from "../../platform/hub/authority.ts";
import { commandLog, type JsonFlag, print, runnable, stopSignal } from "../command.ts";
import { nodeOptions, openNode } from "./context.ts";

interface Flags extends NodeFlags, JsonFlag {
  readonly idle?: string;
}

/** The first descriptor that systemd passes on. */
const ACTIVATED_FD = 3;
const ACTIVATED_IDLE = "30s";
const LONGEST_SLEEP_MS = 3_600_000;

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd endpoint")
    .option("--idle <duration>", `exit after this long with no request (under socket activation: ${ACTIVATED_IDLE})`)
    .action(run);
}

async function run(flags: Flags): Promise<void> {
  const signal = stopSignal();
  const activated = process.env.LISTEN_PID === String(process.pid) && Number(process.env.LISTEN_FDS) > 0;
  const idle = flags.idle ?? (activated ? ACTIVATED_IDLE : undefined);
  const idleMs = idle === undefined ? Number.POSITIVE_INFINITY : parseDurationMs(idle);
  const { node, paths } = await openNode(flags, commandLog("service"));
  const enforcer = enforcerOf(node, undiciHttp());
  if (!enforcer) {
    throw new Failure("CONFIG_INVALID", `${paths.configFile} has no \`placement\`, so there is nothing to serve.`, {
      remedy: "Enrol this node with `tugd node add --placement`.",
    });
  }
  await readPlacementToken(node, enforcer.config);
  const where = activated ? { fd: ACTIVATED_FD } : (enforcer.config.listen ?? "");
  const endpoint = await openEndpoint(where, node, () => enforcer);
  while (!signal.aborted && endpoint.idleMs() < idleMs) {
    await node.clock.sleep(Math.min(idleMs - endpoint.idleMs(), LONGEST_SLEEP_MS), signal).catch(() => undefined);
  }
  await endpoint.close();
  await node.engine.close();
  print(flags, { ok: true }, "");
}
