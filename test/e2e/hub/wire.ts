import { addNode } from "../../hub/fleet.ts";
import type { Hub } from "../../lab/hub.ts";

/** Adds a node that speaks the protocol to a running `tugd hub serve`, with no engine behind it. */
export function addWireNode(hub: Hub, nodeId: string, options = {}) {
  async function call(method: string, path: string, body?: unknown, { token = hub.token } = {}) {
    const headers = { connection: "close", ...(token && { authorization: `Bearer ${token}` }) };
    const reply = await fetch(hub.url + path, { method, headers, body: JSON.stringify(body) });
    return { status: reply.status, body: await reply.json().catch(() => undefined) };
  }
  async function ok(...args: Parameters<typeof call>) {
    const { status, body } = await call(...args);
    if (status >= 300) throw new Error(`${args[0]} ${args[1]} gave ${status}: ${JSON.stringify(body)}`);
    return body;
  }
  return addNode({ call, ok }, nodeId, options);
}
