import { replay } from "../../../../src/hub/rollouts/rules/audit.ts";
import { certify, confirm, declareLoss, lead } from "../../../../src/hub/rollouts/rules/authority.ts";
import { INSTALLATION_PROTOCOL_VERSION } from "../../../../src/protocol/rollouts/log.ts";
import { anchorOf, ORIGIN, seal } from "../../../../src/protocol/rollouts/operation.ts";

export const sha = "a".repeat(64);
export const runtime = (n: number) => `00000000-0000-4000-8000-${String(n).padStart(12, "0")}`;

/** The hub's side of one operation, in memory. Every decision is made on a fresh replay, as the hub does it. */
export function authority(nodes = ["a", "b", "w"]) {
  const roster = nodes.map((node) => ({ node, boot_id: "boot-0", witness: node === "w" }));
  const topology = { env_id: "prod", stack: "shop", sha, plan_revision: 4, placement: null, roster };
  const log = [seal(ORIGIN, { kind: "commit", operation: "op", topology })];
  const present = { term: 1, placement: null as string | null, boots: new Map(nodes.map((node) => [node, "boot-0"])) };
  const readiness = { heard: new Map<string, number>(), competing: [] as string[] };
  const head = () => anchorOf(log.at(-1));
  const operation = () => {
    const result = replay("op", log, head());
    if (!result.ok) throw new Error(result.problem);
    return result.operation;
  };
  let looked: { last: unknown; round: ReturnType<typeof operation>["rounds"][number] };
  /** For the test's own looks, which need no fresh replay while the log stands. */
  const round = () => {
    if (looked?.last !== log.at(-1)) looked = { last: log.at(-1), round: operation().rounds.at(-1) };
    return looked.round;
  };
  const commit = (decision) => {
    if (decision.kind !== "append") return decision;
    log.push(seal(head(), decision.entry));
    return { kind: "recorded", anchor: head() };
  };
  const hub = {
    log,
    present,
    readiness,
    head,
    operation,
    round,
    receipt: (node: string, changes = {}) => ({
      operation: "op",
      round: hub.round().number,
      node,
      boot_id: present.boots.get(node),
      runtime_id: runtime(nodes.indexOf(node) + 1),
      sha,
      plan_revision: 4,
      protocol_version: INSTALLATION_PROTOCOL_VERSION,
      ...changes,
    }),
    certify(receipt) {
      const answer = commit(certify(operation(), receipt, present));
      if (answer.kind === "recorded" && receipt.round === hub.round().number) {
        readiness.heard.set(receipt.node, head().sequence);
      }
      return answer;
    },
    confirm: (receipt) => confirm(operation(), receipt, present),
    lose: (loss) => commit(declareLoss(operation(), loss)),
    lead: (term = present.term) => commit(lead(operation(), term, present, readiness)),
    /** Everyone certifies, and then shows that it is still there. */
    certifyAll() {
      for (const node of [...nodes, ...nodes]) hub.certify(hub.receipt(node));
    },
  };
  hub.lead();
  return hub;
}
