import { shellQuoted } from "../../core/shell.ts";
import { encodeJoin, type Join } from "../../protocol/join.ts";
import { ENDPOINT_PORT } from "../../protocol/placement/authority.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import steps from "./kit.sh?raw";

/** The script that takes a host to an enrolled node. It holds the grant. */
export function renderKit(join: Join, agentSha256: string): string {
  const values = {
    node_id: join.node_id,
    join: encodeJoin(join),
    hub_ca: join.hub.ca ?? "",
    agent_url: `${join.hub.url.replace(/\/+$/, "")}${hubApi.agentPackage.path}`,
    agent_sha256: agentSha256,
    endpoint_listen: join.placement ? listenStream(join.placement.listen) : "",
  };
  const assignments = Object.entries(values).map(([name, value]) => `${name}=${shellQuoted(value)}\n`);
  // A shell runs nothing of a group until it has read the closing brace, so a cut-off download does nothing.
  return `#!/bin/sh\n{\n${assignments.join("")}\n${steps}}\n`;
}

/** systemd takes an IP address with a port, or a port alone, but no host name. */
function listenStream(listen = ""): string {
  if (/^(\d+(\.\d+){3}|\[[0-9a-f:]+\]):\d+$/i.test(listen)) return listen;
  return /\d+$/.exec(listen)?.[0] ?? String(ENDPOINT_PORT);
}
