import { Failure, toFailure } from "../../../core/failure.ts";
import type { Http } from "../../../platform/http/http.ts";
import { type Compared, compareReceipts } from "../../../protocol/rollouts/compare.ts";
import type { NodeReceipts } from "../../../protocol/rollouts/member.ts";
import { lockstepApi } from "../../../protocol/routes/rollouts.ts";
import { linkHub } from "../../agent/agent.ts";
import type { Node } from "../../stack/node.ts";
import { listInstallations } from "../../stack/state/installations.ts";
import { listStacks, stackPaths } from "../../stack/state/paths.ts";

export interface ReceiptReview {
  /** `stack` is null for a receipt that only the hub has. */
  readonly receipts: readonly (Compared & { readonly stack: string | null })[];
  readonly damaged: readonly string[];
  /** Why the hub could not be asked. */
  readonly failure: Failure | undefined;
}

/** This node's installation receipts beside the hub's. It takes no lock, so it works beside the daemon. */
export async function reviewReceipts(node: Node, http: Http, signal: AbortSignal): Promise<ReceiptReview> {
  const { disk, stateDir } = node;
  const readOwn = async (): Promise<({ stack: string } & Awaited<ReturnType<typeof listInstallations>>)[]> =>
    Promise.all(
      (await listStacks(disk, stateDir)).map(async (stack) => ({
        stack,
        ...(await listInstallations(disk, stackPaths(stateDir, stack))),
      })),
    );
  // A receipt is written before the hub has it, and its anchor after. So the anchors must be older than the hub's
  // answer and the receipts newer, or one that is being certified right now would look like a difference.
  const anchored = new Set((await readOwn()).flatMap(({ sound }) => sound.map(({ anchor }) => anchor?.digest)));
  const answer = await askHub(node, http, signal).catch(toFailure);
  const stacks = await readOwn();
  const own = stacks.flatMap(({ sound }) =>
    sound.map(({ receipt, anchor }) => ({ receipt, anchor: anchored.has(anchor?.digest) ? anchor : null })),
  );
  const stackOf = new Map(
    stacks.flatMap(({ stack, sound }) => sound.map(({ receipt }) => [receipt.operation, stack] as const)),
  );
  const compared = compareReceipts(own, answer instanceof Failure ? undefined : answer);
  return {
    receipts: compared.map((row) => ({ ...row, stack: stackOf.get(row.receipt.operation) ?? null })),
    damaged: stacks.flatMap(({ damaged }) => damaged),
    failure: answer instanceof Failure ? answer : undefined,
  };
}

async function askHub(node: Node, http: Http, signal: AbortSignal): Promise<NodeReceipts> {
  const hub = await linkHub(node, http, {});
  if (!hub)
    throw new Failure("AGENT_NOT_ENROLLED", "This node's config names no hub.", {
      remedy: "Run this on an enrolled node.",
    });
  return hub.call(lockstepApi.receipts, { what: "the request for receipts", signal });
}
