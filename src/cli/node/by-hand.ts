import { EXIT } from "../../core/failures/policy.ts";
import { printable } from "../../core/text.ts";
import type { Node } from "../../release/node.ts";
import type { Outcome } from "../../release/orders.ts";
import type { NodeFlags } from "../../system/config.ts";
import { createLog } from "../../system/log.ts";
import { type JsonFlag, print, redactor, stopSignal } from "../command.ts";
import { type OpenNode, openNode } from "./context.ts";

export interface StackFlags extends NodeFlags, JsonFlag {
  readonly yes?: boolean;
}

const ERASE_LINE = "\r\u001b[K";

/** Runs a person's command on one stack: progress on stderr, then the outcome and its exit code. */
export async function runByHand(
  flags: StackFlags,
  work: (open: OpenNode, signal: AbortSignal) => Promise<Outcome>,
): Promise<void> {
  const live = process.stderr.isTTY && process.env.TERM !== "dumb";
  const erase = live ? ERASE_LINE : "";
  const log = createLog({ redactor, format: "lines", write: (line) => process.stderr.write(erase + line) });
  const open = await openNode(flags, log);
  const progress: Node["progress"] = (stack, text) => {
    const line = printable(redactor.redact(`${stack}: ${text}`)).replace(/\s+/g, " ");
    process.stderr.write(erase + line.slice(0, (process.stderr.columns || 80) - 1));
  };
  const node = live ? { ...open.node, progress } : open.node;
  const outcome = await work({ ...open, node }, stopSignal()).finally(() => process.stderr.write(erase));
  showOutcome(flags, outcome);
}

function showOutcome(flags: JsonFlag, outcome: Outcome): void {
  const { stack, result, sha, runningSha, failure, detail, containers, containerLogs } = outcome;
  const value = {
    ok: !failure,
    stack,
    result,
    sha,
    running_sha: runningSha,
    code: failure?.code ?? null,
    detail,
    containers,
  };
  if (failure) process.stderr.write(printable(`${containerLogs ?? ""}error: ${stack}: ${detail}\n`));
  print(flags, value, failure ? "" : `${stack}: ${detail}`);
  process.exitCode = failure?.policy.exitCode ?? EXIT.done;
}
