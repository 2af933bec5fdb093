import { tail } from "../../../core/text.ts";
import type { ComposeCall } from "../../../platform/compose/compose.ts";
import type { ProcessResult } from "../../../platform/run-process.ts";
import type { Stack } from "../stack.ts";

const REASON_LINES = 4;
const REASON_BYTES = 1000;
/** Progress and notices; whatever else Compose ends with is its reason. */
const CHATTER =
  /^\s*(Container|Network|Volume|Image) \S+\s+\w+\s*$|^\s*\S+ (Pulling|Pulled|Building|Built)\s*$|level=(warning|info)/;

export type StackCall = Omit<ComposeCall, "project" | "reach" | "onLine" | "cwd">;

export interface ComposeResult extends ProcessResult {
  /** Compose's last words, redacted. */
  readonly reason: string;
}

/** Runs Compose for a stack, with its output in the stack's log. */
export async function runCompose({ node, name, log }: Stack, call: StackCall): Promise<ComposeResult> {
  const result = await node.compose.run({
    ...call,
    project: name,
    reach: "engine",
    onLine(line) {
      if (line.trim() === "") return;
      const safe = node.redactor.redactOutput(line).trimEnd();
      node.progress?.(name, safe.trimStart());
      // Layer by layer, a pull would push everything else out of the log.
      if (!/\[=*>? *\]|^\s*[0-9a-f]{12} /.test(line)) log.debug(safe);
    },
  });
  const lines = node.redactor.redactOutput(result.stderr || result.stdout).split("\n");
  const said = lines.filter((line) => line.trim() !== "" && !CHATTER.test(line)).map((line) => line.trim());
  const reason = result.timedOut
    ? `it did not finish within ${Math.round(call.timeoutMs / 1000)} s`
    : said.slice(-REASON_LINES).join(" ");
  return { ...result, reason: tail(reason, REASON_BYTES).replace(/\.$/, "") || "Compose gave no reason" };
}
