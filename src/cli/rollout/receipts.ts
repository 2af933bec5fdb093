import type { Command } from "commander";
import { Failure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import { type ReceiptReview, reviewReceipts } from "../../node/gates/lockstep/receipts.ts";
import type { NodeFlags } from "../../platform/config.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { VERDICTS } from "../../protocol/rollouts/compare.ts";
import { commandLog, type JsonFlag, print, runnable, stopSignal, table } from "../command.ts";
import { nodeOptions, openNode } from "../node/context.ts";

export function defineReceipts(command: Command): void {
  runnable(nodeOptions(command), "tugd rollout receipts").action(run);
}

async function run(flags: NodeFlags & JsonFlag): Promise<void> {
  const { node } = await openNode(flags, commandLog());
  const http = undiciHttp();
  const review = await reviewReceipts(node, http, stopSignal()).finally(() =>
    Promise.all([http.close(), node.engine.close()]),
  );
  const failure = faultIn(review) ?? review.failure;
  const receipts = review.receipts.map(({ receipt, ...rest }) => ({ ...receipt, ...rest }));
  const rows = receipts.map(({ operation, stack, round, sha, runtime_id, sequence, verdict }) => [
    operation,
    stack ?? "-",
    String(round),
    shortSha(sha),
    runtime_id,
    String(sequence ?? "-"),
    VERDICTS[verdict].meaning,
  ]);
  const header = ["ROLLOUT", "STACK", "ROUND", "SHA", "RUNTIME", "SEQ", "COMPARED WITH THE HUB"];
  const text = rows.length > 0 ? table(header, rows) : "This node has no installation receipts.";
  print(flags, { ok: !failure, code: failure?.code, receipts, damaged: review.damaged }, text);
  if (failure) throw failure;
}

function faultIn({ receipts, damaged }: ReceiptReview): Failure | undefined {
  if (damaged.length > 0) {
    return new Failure("STATE_DAMAGED", `These receipts are damaged: ${damaged.join(", ")}.`, {
      remedy: "Check the disk, and move them away.",
    });
  }
  const wrong = new Set(
    receipts.filter(({ verdict }) => VERDICTS[verdict].wrong).map(({ receipt }) => receipt.operation),
  );
  if (wrong.size === 0) return undefined;
  return new Failure(
    "AUTHORITY_DAMAGED",
    `This node and the hub disagree about the receipts of ${[...wrong].join(", ")}.`,
    {
      remedy:
        "Run `tugd rollout audit` on each. If it passes, either this node lost files or the hub's record was replaced.",
    },
  );
}
