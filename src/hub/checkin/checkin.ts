import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import type { Checkin, CheckinReply } from "../../protocol/checkin.ts";
import type { NodeCaller } from "../auth/caller.ts";
import type { HubRequest } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { noteBack, noteSeen } from "../nodes/presence.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { topics } from "../store/bus.ts";
import { Unrecorded } from "../store/group-commit.ts";
import { directiveFor } from "./directives.ts";
import { nodeById, standingsOf } from "./hot-queries.ts";
import { recordCheckin } from "./record-checkin.ts";

/** The node behind a token, unless it has been revoked since the token was given out. */
export async function liveNode(hub: Hub, caller: NodeCaller): Promise<NodeRow> {
  const [node] = await nodeById(hub, caller.nodeId);
  if (node && node.revoked_at === null && node.env_id === caller.envId) return node;
  throw new Failure("AGENT_UNAUTHENTICATED", `${caller.nodeId} is not, or no longer, a node of ${caller.envId}.`, {
    remedy: "Enrol it again with `tugd node add`.",
  });
}

export async function checkIn(
  hub: Hub,
  caller: NodeCaller,
  checkin: Checkin,
  request: Pick<HubRequest, "signal">,
): Promise<CheckinReply> {
  const node = await liveNode(hub, caller);
  if (checkin.env_id !== node.env_id || checkin.node_id !== node.node_id) {
    const fact = `This node is configured as ${checkin.node_id} in ${checkin.env_id}, but its token is for ${node.node_id} in ${node.env_id}.`;
    throw new Failure("AGENT_ENV_MISMATCH", fact, { remedy: "Correct its config, or enrol it again." });
  }
  try {
    if (node.offline_at !== null) await noteBack(hub, node);
    const changed = await recordCheckin(hub, node, checkin);
    noteSeen(hub, node.node_id, checkin.host.free_bytes);
    for (const area of hub.areas) if (area.onCheckin) await area.onCheckin(hub, node, checkin, changed);
  } catch (error) {
    // It must still hear of a `down`. It does not count as seen, for what the hub has of it is no longer true.
    if (!(error instanceof Unrecorded) || node.enrolled_at === null) throw error;
  }

  const timeoutMs = Math.min(checkin.wait_s ?? 0, hub.settings.limits.long_poll_s) * 1000;
  if (timeoutMs === 0) return replyFor(hub, node, checkin);
  let reads = 0;
  // A node that is revoked while it waits must hear nothing more.
  const read = async (): Promise<CheckinReply> =>
    replyFor(hub, reads++ === 0 ? node : await liveNode(hub, caller), checkin);
  return hub.bus.poll(
    topics.node(node.node_id),
    { timeoutMs, signal: request.signal },
    read,
    (reply) => reply.cursor !== checkin.cursor,
  );
}

async function replyFor(hub: Hub, node: NodeRow, checkin: Checkin): Promise<CheckinReply> {
  const statuses = new Map(checkin.stacks.map((status) => [status.name, status]));
  // With every key that is always added, since replacing one is much cheaper than adding it to a copy.
  let reply: CheckinReply = { stacks: [], vault: undefined, cursor: undefined };
  for (const standing of await standingsOf(hub, node.node_id)) {
    const directive = directiveFor(standing, statuses.get(standing.stack), hub.settings.publicUrl);
    if (directive) reply.stacks.push(directive);
  }
  for (const area of hub.areas) if (area.shapeReply) reply = await area.shapeReply(hub, node, checkin, reply);
  return { ...reply, cursor: sha256(JSON.stringify(reply)).slice(0, 32) };
}
