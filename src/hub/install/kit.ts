import { shellQuoted } from "../../core/shell.ts";
import { VERSION } from "../../core/version.ts";
import { encodeInvitation, type Invitation } from "../../protocol/invites.ts";
import { encodeJoin, type Join } from "../../protocol/join.ts";
import { folderName, type Package } from "../../protocol/packages.ts";
import { ENDPOINT_PORT } from "../../protocol/placement/authority.ts";
import { pathOf } from "../../protocol/routes/contract.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { inviteApi } from "../../protocol/routes/invites.ts";
import { packageApi } from "../../protocol/routes/packages.ts";
import dockerSteps from "./docker.sh?raw";
import steps from "./kit.sh?raw";

/** Standard input is the script, which no command may read. */
const RUN = 'main "$@" </dev/null\n';

/** What the hub can give a host. */
export interface Offer {
  readonly packages: readonly Package[];
  /** Of the agent alone, for a host's own Node. */
  readonly agentSha256: string;
}

/** The script that takes a host to an enrolled node. It holds the grant or the invite. */
export function renderKit(ticket: Join | Invitation, { packages, agentSha256 }: Offer): string {
  const url = ticket.hub.url.replace(/\/+$/, "");
  const packageFor = (arch: Package["arch"]): string => {
    const found = packages.find((one) => one.arch === arch);
    return found ? `${found.sha256} ${folderName(found)}` : "";
  };
  const values = {
    join: "grant" in ticket ? encodeJoin(ticket) : encodeInvitation(ticket),
    hub_ca: ticket.hub.ca ?? "",
    package_url: url + pathOf(packageApi.download),
    package_x64: packageFor("x64"),
    package_arm64: packageFor("arm64"),
    agent_url: url + hubApi.agentPackage.path,
    agent_sha256: agentSha256,
    agent_folder: folderName({ version: VERSION, build: agentSha256 }),
    endpoint_listen: "grant" in ticket && ticket.placement ? listenStream(ticket.placement.listen) : "",
  };
  const specs = Object.entries(values).map(([name, value]) => `${name}=${shellQuoted(value)}\n`);
  // A shell runs nothing of a group until it has read the closing brace, so a cut-off download does nothing.
  return `#!/bin/sh\n{\n${specs.join("")}\n${steps}\n${dockerSteps}\n${RUN}}\n`;
}

/** systemd takes an IP address with a port, or a port alone, but no host name. */
function listenStream(listen = ""): string {
  if (/^(\d+(\.\d+){3}|\[[0-9a-f:]+\]):\d+$/i.test(listen)) return listen;
  return /\d+$/.exec(listen)?.[0] ?? String(ENDPOINT_PORT);
}

export function installLine(join: Join): string {
  return lineFor(join.hub, pathOf(hubApi.installKit, { params: { node: join.node_id } }), encodeJoin(join));
}

export function inviteLine(invitation: Invitation): string {
  return lineFor(invitation.hub, inviteApi.kit.path, encodeInvitation(invitation));
}

/**
 * The line to paste on a new host. Its bearer goes through a shell builtin and a pipe, so it is in no URL and in no
 * process's arguments. The kit is held in a variable first, so that a failed download fails the line. A refusal is
 * printed, which curl's --fail would not do, and --fail-with-body is too new for some hosts.
 */
function lineFor({ url, ca }: Join["hub"], path: string, bearer: string): string {
  const header = shellQuoted(`Authorization: Bearer ${bearer}`);
  const kitUrl = shellQuoted(url + path);
  const download = (trust: string): string =>
    `echo ${header} | curl -sSg -w '\\n# HTTP %{http_code}' -H @- ${trust}${kitUrl}`;
  const fetchKit = ca ? withCaFile(ca, download('--cacert "$ca" ')) : download("");
  const print = `printf '%s\\n' "$kit"`;
  return `kit=$(${fetchKit}) && case $kit in *'# HTTP 200') ;; *) ${print} >&2; false ;; esac && ${print} | sh -s --`;
}

function withCaFile(ca: string, command: string): string {
  const lines = ca.trim().split(/\s*\n/).map(shellQuoted).join(" ");
  return `ca=$(mktemp) && trap 'rm "$ca"' EXIT && printf '%s\\n' ${lines} >"$ca" && ${command}`;
}
