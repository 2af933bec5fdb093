// What a stack does by the clock: its schedules, its backup, and the proof of that.
import type { VNode } from "preact";
import { isOverdue } from "../../protocol/run-text.ts";
import type { RunStatus } from "../../protocol/runs.ts";
import type { Subject } from "../actions/subject.ts";
import { hubNow } from "../data/clock.ts";
import { Badge } from "../parts/badge.tsx";
import { Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, Quiet, Reason } from "../parts/text.tsx";
import { focusOf } from "./tab.ts";

const NODES_SHOWN = 5;

function stateOf(run: RunStatus): VNode {
  if (run.running_since !== undefined) return <Badge state="running" />;
  if (isOverdue(run, hubNow())) return <Badge state="warn">overdue</Badge>;
  return run.last ? <Badge state={run.last.ok ? "succeeded" : "failed"} /> : <Quiet>not yet</Quiet>;
}

export function Runs({ subject }: { subject: Subject }): VNode | null {
  const views = focusOf(subject, NODES_SHOWN, ({ runs = [] }) => runs.length > 0).sort((a, b) =>
    a.node_id.localeCompare(b.node_id),
  );
  const rows = views.flatMap(({ node_id: node, online, runs = [] }) => runs.map((run) => ({ ...run, node, online })));
  // A schedule for one node is listed by the others too.
  const own = rows.filter(({ one, next_at, last }) => !one || next_at !== null || last);
  if (own.length === 0) return null;
  return (
    <Section title="Schedules, backups and proofs">
      <Table
        header={["What", "Node", "Last run", "Ended", "Next", "Detail"]}
        items={own}
        keyOf={({ node, kind, name }) => `${node} ${kind} ${name}`}
        row={(run) => {
          const schedule =
            run.kind === "schedule" ? subject.schedules.find(({ name }) => name === run.name) : undefined;
          return [
            <>
              <b>{{ schedule: run.name, backup: "Backup", proof: "Proof of the backup" }[run.kind]}</b>
              {schedule && (
                <div class="quiet commit">
                  <code>{schedule.cron}</code> {schedule.timezone}, in {schedule.service}
                </div>
              )}
            </>,
            <span class="name">{run.node}</span>,
            run.online ? stateOf(run) : <Badge state="unknown" />,
            run.last && <Age at={run.last.ended_at} />,
            run.online && run.next_at !== null && <Age at={run.next_at} />,
            run.last?.detail && <Reason detail={run.last.detail} />,
          ];
        }}
      />
    </Section>
  );
}
