// A stream that a page opens. It is accepted first and judged afterwards, for a page cannot read a refused handshake.
import { z } from "zod";
import { Failure } from "../../core/failure.ts";
import type { Channel } from "../../platform/channel.ts";
import { BROWSER_PROTOCOL } from "../../protocol/browser-stream.ts";
import type { Contract } from "../../protocol/routes/contract.ts";
import { readMessage, tell } from "../../protocol/tasks.ts";
import type { Hub } from "../hub.ts";
import { errorReply, invoke } from "./dispatch.ts";
import { type HubRequest, type Reply, type Route, StreamReply } from "./route.ts";

const HELLO_MS = 10_000;

const helloSchema = z.strictObject({ authorization: z.string().max(4096).optional() });

export function isBrowserStream({ stream, access }: Contract, { headers }: HubRequest): boolean {
  return Boolean(stream && access.role) && headers["sec-websocket-protocol"] === BROWSER_PROTOCOL;
}

export function browserStream(hub: Hub, route: Route, params: Record<string, string>, request: HubRequest): Reply {
  if (!isOwnPage(hub, request))
    return errorReply(new Failure("FORBIDDEN", "Only the hub's own pages may open a stream from a browser."));
  const serve = async (channel: Channel): Promise<void> => {
    const answered = new AbortController();
    hub.clock.sleep(HELLO_MS, answered.signal).then(channel.close, () => undefined);
    const hello = readMessage(helloSchema, await channel.receive());
    answered.abort();
    if (!hello) return channel.close();
    const { method, url, address } = request;
    const headers = { ...request.headers, ...hello };
    const reply = await invoke(hub, route, params, { method, url, address, headers, signal: channel.closed });
    if (reply instanceof StreamReply) return reply.serve(channel);
    void tell(channel, { type: "end", failure: JSON.parse(String(reply.body)) });
    channel.close();
  };
  return new StreamReply((channel) => void serve(channel));
}

/** A page cannot choose its `Origin`, nor any of the headers that this is compared with. */
function isOwnPage(hub: Hub, { headers }: HubRequest): boolean {
  const origin = URL.canParse(headers.origin ?? "") ? new URL(headers.origin ?? "") : undefined;
  if (!origin) return false;
  return (
    origin.origin === new URL(hub.settings.publicUrl).origin ||
    [headers.host, headers["x-forwarded-host"]].includes(origin.host)
  );
}
