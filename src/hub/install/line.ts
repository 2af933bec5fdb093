import { shellQuoted } from "../../core/shell.ts";
import { encodeJoin, type Join } from "../../protocol/join.ts";
import { pathOf } from "../../protocol/routes/contract.ts";
import { hubApi } from "../../protocol/routes/hub.ts";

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
