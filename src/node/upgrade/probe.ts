import { join } from "node:path";
import { tokenIn } from "../../core/decode.ts";
import { toFailure } from "../../core/failure.ts";
import { exchange, type Http, readCa, urlAt } from "../../platform/http/http.ts";
import { hubFailure, hubServer } from "../../platform/hub/replies.ts";
import { upgradeApi } from "../../protocol/routes/upgrades.ts";
import type { Node } from "../stack/node.ts";

const TIMEOUT_MS = 20_000;

/**
 * Whether a check-in would now fail for a reason that passes. The judge makes none: that would tell the hub of the
 * wrong version, and renew the token beside the agent.
 */
export async function isHubAway(
  { config, disk, clock, stateDir }: Pick<Node, "config" | "disk" | "clock" | "stateDir">,
  http: Http,
): Promise<boolean> {
  const { hub } = config;
  if (!hub) return false;
  try {
    const { method, path } = upgradeApi.reach;
    const headers = { authorization: `Bearer ${tokenIn(await disk.read(join(stateDir, "token")))}` };
    const server = hubServer(config, await readCa(disk, hub.ca_file));
    const reply = await exchange(http, { server, method, url: urlAt(hub.url, path), headers, timeoutMs: TIMEOUT_MS });
    return reply.status >= 300 && hubFailure(reply, path, clock.now()).temporary;
  } catch (error) {
    return toFailure(error).temporary;
  }
}

export function isEngineAway({ engine }: Pick<Node, "engine">): Promise<boolean> {
  return engine.startedAtMs().then(
    () => false,
    () => true,
  );
}
