import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { NodeDetail } from "../../protocol/fleet.ts";
import type { NodeReport } from "../../protocol/standing.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { LogTail } from "../parts/log.tsx";
import { Answer, Empty, Filter, Section } from "../parts/page.tsx";
import { Age, Quiet, Reason, Sha } from "../parts/text.tsx";

/** A report never changes. */
const ONCE = { everyMs: 86_400_000, aside: true };

/** The node's latest, or all that are kept of one stack. */
export function Reports({
  detail: { node, stacks, reports },
  stack,
}: {
  detail: NodeDetail;
  stack: string | undefined;
}): VNode {
  const choices = stacks.map((view) => view.stack).sort();
  return (
    <Section title="Last reports">
      {(choices.length > 1 || stack) && (
        <div class="filters">
          <Filter name="stack" label="Reports of" choices={choices} chosen={stack} all="All stacks" />
        </div>
      )}
      {stack ? <OfStack node={node.node_id} stack={stack} /> : <List node={node.node_id} reports={reports} />}
    </Section>
  );
}

function OfStack({ node, stack }: { node: string; stack: string }): VNode {
  const query = { stack, logs: "failures" };
  const live = useLive((signal) => get("/v1/nodes/:node", { params: { node }, query, signal }), [node, stack]);
  return <Answer live={live}>{({ reports }) => <List node={node} reports={reports} />}</Answer>;
}

function List({ node, reports }: { node: string; reports: readonly NodeReport[] }): VNode {
  if (reports.length === 0) return <Empty>It has reported nothing yet.</Empty>;
  return (
    <div class="card">
      {reports.map((report) => (
        <Report key={report.id} node={node} report={report} />
      ))}
    </div>
  );
}

function Report({ node, report }: { node: string; report: NodeReport }): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {/* It tells how some work ended then, so it is not green like a stack that is healthy now. */}
        <Badge state={report.result === "failed" ? "failed" : "old"}>{report.result}</Badge>
        <b>{report.stack}</b>
        <Sha sha={report.sha} />
        {report.work}
        <Quiet>
          <Age at={report.at} />
        </Quiet>
      </summary>
      <Reason code={report.code} detail={report.detail} />
      {isOpen && <Log node={node} id={report.id} />}
    </details>
  );
}

function Log({ node, id }: { node: string; id: number | undefined }): VNode {
  const live = useLive(
    (signal) => get("/v1/nodes/:node", { params: { node }, query: { report: id }, signal }),
    [node, id],
    ONCE,
  );
  return (
    <Answer live={live}>
      {({ reports: [report] }) =>
        report?.log_tail ? <LogTail label="Log" text={report.log_tail} /> : <Quiet>No log came with it.</Quiet>
      }
    </Answer>
  );
}
