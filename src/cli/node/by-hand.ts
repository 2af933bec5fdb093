import { EXIT } from "../../core/failures/policy.ts";
import { printable } from "../../core/text.ts";
import type { Node } from "../../node/stack/node.ts";
import type { StackResult } from "../../node/stack/result.ts";
import type { NodeFlags } from "../../platform/config.ts";
import { createLog, type Log } from "../../platform/log.ts";
import { type JsonFlag, print, redactor, stopSignal } from "../command.ts";
import { quoted } from "../operator/progress.ts";
import { statusLine } from "../terminal.ts";
import { type OpenNode, openNode } from "./context.ts";

export interface StackFlags extends NodeFlags, JsonFlag {
  readonly yes?: boolean;
}

/** Runs a person's command on one stack: progress on stderr, then the result and its exit code. */
export async function runByHand(
  flags: StackFlags,
  work: (open: OpenNode, signal: AbortSignal) => Promise<StackResult>,
): Promise<void> {
  const status = statusLine();
  const write = (line: string): void => {
    status.clear();
    process.stderr.write(line);
  };
  const log = createLog({ redactor, format: "lines", write });
  // The command ends by printing its result, so the log's line about that would say it twice.
  const info: Log["info"] = (message, fields) => log[fields?.result ? "debug" : "info"](message, fields);
  const open = await openNode(flags, { ...log, info });
  const progress: Node["progress"] = (stack, text) => status.show(redactor.redact(`${stack}: ${text}`));
  const node = status.live ? { ...open.node, progress } : open.node;
  const told = await work({ ...open, node }, stopSignal()).finally(status.clear);
  showResult(flags, told);
}

function showResult(flags: JsonFlag, told: StackResult): void {
  const { stack, result, sha, runningSha, failure, detail, containers, containerLogs } = told;
  const value = {
    ok: !failure,
    stack,
    result,
    sha,
    running_sha: runningSha,
    code: failure?.code ?? null,
    detail,
    notes: told.about.notes ?? [],
    containers,
  };
  // The node has cut them already, and a job's lines may come before those of the container that failed.
  const cause = containerLogs ? `The last lines:\n${quoted(containerLogs, Number.POSITIVE_INFINITY)}\n` : "";
  if (failure) process.stderr.write(printable(`error: ${stack}: ${detail}\n${cause}`));
  print(flags, value, failure ? "" : `${stack}: ${detail}`);
  process.exitCode = failure?.policy.exitCode ?? EXIT.done;
}
