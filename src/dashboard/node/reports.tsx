import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { NodeDetail } from "../../protocol/fleet.ts";
import { Badge } from "../parts/badge.tsx";
import { LogTail } from "../parts/log.tsx";
import { Empty } from "../parts/page.tsx";
import { Age, Quiet, Reason, Sha } from "../parts/text.tsx";

export function Reports({ reports }: Pick<NodeDetail, "reports">): VNode {
  if (reports.length === 0) return <Empty>It has reported nothing yet.</Empty>;
  return (
    <div class="card">
      {reports.map((report) => (
        <Report key={`${report.at} ${report.stack} ${report.result}`} report={report} />
      ))}
    </div>
  );
}

function Report({ report }: { report: NodeDetail["reports"][number] }): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Badge state={report.result} />
        <b>{report.stack}</b>
        <Sha sha={report.sha} />
        {report.work}
        <Quiet>
          <Age at={report.at} />
        </Quiet>
      </summary>
      <Reason code={report.code} detail={report.detail} />
      {/* A log can go to its end only once it is in view. */}
      {isOpen &&
        (report.log_tail ? <LogTail label="Log tail" text={report.log_tail} /> : <Quiet>No log came with it.</Quiet>)}
    </details>
  );
}
