// The actions that steer a rollout. Its id names the revision that it carries.
import type { VNode } from "preact";
import { shortSha } from "../../core/text.ts";
import type { RolloutNode, RolloutSummary } from "../../protocol/rollouts/operator.ts";
import { call } from "../data/api.ts";
import { type Action, byNodes, type Line } from "./action.ts";
import { ActionButton } from "./button.tsx";

const VERBS = {
  pause: ["Pause", "No further node gets it. Those that have it keep it."],
  resume: ["Resume", "It goes on to the nodes that do not have it yet."],
  abort: ["Abort", "It stops, and every node that it has reached goes back."],
} as const;

function waysBack(nodes: readonly RolloutNode[], kind: RolloutSummary["kind"]): Line[] {
  const reached = nodes.filter(({ state, witness }) => state !== "queued" && !witness);
  const unknown = kind === "waves" ? "Ran nothing before, and will be down." : "Will run what it ran before.";
  return byNodes(
    reached.map(({ node_id, prior_sha }) => ({
      node: node_id,
      text: prior_sha ? `Will run ${shortSha(prior_sha)}.` : unknown,
    })),
  );
}

function steer({ id, stack, kind, paused_at }: RolloutSummary, verb: keyof typeof VERBS): Action {
  const [word, text] = VERBS[verb];
  const if_paused_at = verb === "resume" ? paused_at : undefined;
  const send = (dry_run: boolean) =>
    call("POST", `/v1/rollouts/:id/${verb}`, { params: { id }, body: { dry_run, if_paused_at } });
  return {
    label: `${word} the rollout`,
    title: `${word} the rollout of ${stack}`,
    route: `POST /v1/rollouts/:id/${verb}`,
    async rehearse() {
      const { nodes } = await send(true);
      return {
        lines: [{ subject: id, text }, ...(verb === "abort" ? waysBack(nodes, kind) : [])],
        run: async () => ({ lines: [{ state: "done", text: `The rollout is ${(await send(false)).state}.` }] }),
      };
    },
  };
}

export function SteerButtons({ rollout }: { rollout: RolloutSummary }): VNode | null {
  if (rollout.ended_at !== null || rollout.state === "reverting") return null;
  return (
    <>
      <ActionButton action={steer(rollout, rollout.state === "paused" ? "resume" : "pause")} />
      <ActionButton action={steer(rollout, "abort")} />
    </>
  );
}
