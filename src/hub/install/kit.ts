import { shellQuoted } from "../../core/shell.ts";
import { encodeJoin, type Join } from "../../protocol/join.ts";
import { ENDPOINT_PORT } from "../../protocol/placement/authority.ts";
import { pathOf } from "../../protocol/routes/contract.ts";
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
  const specs = Object.entries(values).map(([name, value]) => `${name}=${shellQuoted(value)}\n`);
  // A shell runs nothing of a group until it has read the closing brace, so a cut-off download does nothing.
  return `#!/bin/sh\n{\n${specs.join("")}\n${steps}}\n`;
}

/** systemd takes an IP address with a port, or a port alone, but no host name. */
function listenStream(listen = ""): string {
  if (/^(\d+(\.\d+){3}|\[[0-9a-f:]+\]):\d+$/i.test(listen)) return listen;
  return /\d+$/.exec(listen)?.[0] ?? String(ENDPOINT_PORT);
}

/**
 * The line to paste on a new host. The join string goes through a shell builtin and a pipe, so it is in no URL and
 * in no process's arguments. The kit is held in a variable first, so that a failed download fails the line.
 */
export function installLine(join: Join): string {
  const { url, ca } = join.hub;
  const header = shellQuoted(`Authorization: Bearer ${encodeJoin(join)}`);
  const kitUrl = shellQuoted(url + pathOf(hubApi.installKit, { params: { node: join.node_id } }));
  const download = (trust: string): string => `echo ${header} | curl -fsSg -H @- ${trust}${kitUrl}`;
  const fetchKit = ca ? withCaFile(ca, download('--cacert "$ca" ')) : download("");
  return `kit=$(${fetchKit}) && printf '%s\\n' "$kit" | sh -s --`;
}

function withCaFile(ca: string, command: string): string {
  const lines = ca.trim().split(/\s*\n/).map(shellQuoted).join(" ");
  return `ca=$(mktemp) && trap 'rm "$ca"' EXIT && printf '%s\\n' ${lines} >"$ca" && ${command}`;
}
