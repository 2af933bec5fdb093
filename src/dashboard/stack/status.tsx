import type { VNode } from "preact";
import { totalOf } from "../actions/subject.ts";
import { UsageCharts } from "../charts/usage.tsx";
import { STANDING, standing } from "../node/standing.tsx";
import { Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { count, NodeLink } from "../parts/text.tsx";
import { href } from "../place.ts";
import { Deploy } from "./deploy.tsx";
import { Errands, useErrands } from "./errands.tsx";
import { LatestChanges } from "./history.tsx";
import { Notices } from "./notices.tsx";
import { Release } from "./release.tsx";
import { Runs } from "./runs.tsx";
import { Services } from "./services.tsx";
import { focusOf, idsOf, type TabProps, tabHref } from "./tab.ts";
import { Trouble } from "./trouble.tsx";

const NODES_CHARTED = 3;

export function StatusTab({ subject }: TabProps): VNode {
  const { env, stack, node, nodes } = subject;
  const total = totalOf(subject);
  const charted = idsOf(
    focusOf(subject, NODES_CHARTED, ({ state, seen_at }) => state !== "down" && seen_at !== null),
  ).sort();
  return (
    <>
      <Trouble subject={subject} />
      <Notices subject={subject} />
      <Release subject={subject} />
      <Deploy subject={subject} />
      <Section title={node ? `On ${node}` : "Nodes"}>
        <Table
          header={["Node", ...STANDING]}
          items={focusOf(subject, nodes.length)}
          keyOf={({ node_id }) => node_id}
          row={(view) => [<NodeLink node={view.node_id} />, ...standing(view)]}
          none={node ? "That node does not have it." : "No node has it yet."}
        />
        <p class="note">
          {node && total > 1 && <a href={tabHref(subject, "", { node: undefined })}>Show it on every node</a>}
          {!node && total > nodes.length && (
            <a href={href([], { env, stack })}>See all {count(total, "node")} in the grid</a>
          )}
        </p>
      </Section>
      <Services subject={subject} />
      <Errands events={useErrands(subject)} />
      {charted.map((id) => (
        <Section key={id} title={`Usage of ${id}`}>
          <UsageCharts node={id} stack={stack} />
        </Section>
      ))}
      <Runs subject={subject} />
      <LatestChanges subject={subject} />
    </>
  );
}
