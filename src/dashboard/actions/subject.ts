// The stack that an action is about, as the page showed it, and what its actions share.
import { shortSha } from "../../core/text.ts";
import { commitLine } from "../../protocol/commit-text.ts";
import type { ChangeResult } from "../../protocol/operator.ts";
import type { Overview } from "../../protocol/overview.ts";
import { get, unlessFound } from "../data/api.ts";
import { count } from "../parts/text.tsx";
import { href } from "../place.ts";
import { byNodes, type Field, type Line, type Outlook, type Values } from "./action.ts";

export const STACK = "/v1/envs/:env/stacks/:stack";

export interface Subject extends Overview {
  readonly env: string;
  readonly stack: string;
  /** The node that the page is about, if it is about one. */
  readonly node: string | undefined;
}

export function nameOf({ stack, env }: Subject): string {
  return `${stack} in ${env}`;
}

export function paramsOf({ env, stack }: Subject): { env: string; stack: string } {
  return { env, stack };
}

export function totalOf({ states }: Subject): number {
  return Object.values(states).reduce((sum, nodes) => sum + nodes, 0);
}

export function unpublished({ published, stack }: Subject): string | false {
  return !published && `${stack} was started on its nodes, and has never been published through the hub.`;
}

/** The field `node`, where there is a choice. */
export function whereField({ nodes }: Subject, initial?: string): Field | false {
  const ids = nodes.map(({ node_id }) => node_id).sort();
  const choices = [["", "Every node that has it"] as const, ...ids.map((id) => [id, `Only ${id}`] as const)];
  return ids.length > 1 && { name: "node", label: "Where", choices, initial: ids.find((id) => id === initial) };
}

export function nodesIn({ node }: Values): string[] {
  return node ? [node] : [];
}

/** What each node would run, with the commits that `at` knows of. */
export async function linesOf(
  nodes: ChangeResult["nodes"],
  at: { env: string; stack: string },
  verb = "Will run",
): Promise<Line[]> {
  const { changes } = await get(`${STACK}/history`, { params: at }).catch(unlessFound({ changes: [] }));
  const textOf = (sha: string | null): string => {
    const commit = changes.find((change) => change.sha === sha)?.commit;
    return sha ? `${verb} ${shortSha(sha)}${commit ? `, from ${commitLine(commit)}` : ""}.` : "Will be down.";
  };
  return byNodes(nodes.map(({ node_id, sha }) => ({ node: node_id, text: textOf(sha) })));
}

/** Sends a change as a dry run, and gives the same request as what to do. */
export async function changeOutlook(
  subject: Subject,
  send: (conditions: { dry_run: boolean; if_version: string }) => Promise<ChangeResult>,
  verb?: string,
): Promise<Outlook> {
  const { version: if_version, env } = subject;
  const { nodes, warnings, generation, rollout_id } = await send({ dry_run: true, if_version });
  const silent = subject.nodes.filter((view) => !view.online && nodes.some(({ node_id }) => node_id === view.node_id));
  const paused = subject.nodes.filter(
    (view) => view.state === "paused" && nodes.some(({ node_id }) => node_id === view.node_id),
  );
  const caveats = byNodes([
    ...silent.map(({ node_id }) => ({ node: node_id, state: "offline", text: "It follows when it is back." })),
    ...paused.map(({ node_id }) => ({ node: node_id, state: "paused", text: "It follows when it is resumed." })),
  ]);
  if (generation === null && rollout_id === null) return { lines: [], warnings };
  const lines =
    nodes.length > 0
      ? await linesOf(nodes, paramsOf(subject), verb)
      : [{ text: "It holds for nodes that join later." }];
  return {
    lines: [...lines, ...caveats],
    warnings,
    async run() {
      const change = await send({ dry_run: false, if_version });
      const text = `Ordered for ${count(change.nodes.length, "node")}. The stack's page shows how far they are.`;
      const there =
        change.env_id === env
          ? undefined
          : { href: href(["stacks", change.env_id, change.stack]), label: `Go to ${change.env_id}` };
      return { lines: [{ state: "done", text }], link: there };
    },
  };
}
