// What is wrong on a node and why, as `tugd node show` begins.
import type { VNode } from "preact";
import type { NodeStackView } from "../../protocol/fleet.ts";
import { failuresOf, isIll, type NodeReport } from "../../protocol/standing.ts";
import { Badge } from "../parts/badge.tsx";
import { LogTail } from "../parts/log.tsx";
import { Section } from "../parts/page.tsx";
import { Age, Quiet, Reason, Sha, StackLink } from "../parts/text.tsx";

type Props = { stacks: readonly NodeStackView[]; reports: readonly NodeReport[] };

export function Failures({ stacks, reports }: Props): VNode | null {
  const cards = stacks.flatMap((view) => {
    const { failed, report, illness } = failuresOf(view, reports);
    const { stack, running } = view;
    const isAiling = running && isIll(view) && (!failed || failed.sha !== running.sha);
    return [
      ...(isAiling
        ? [
            <Failure
              key={`${stack} runs`}
              view={view}
              state="unhealthy"
              of={{ ...running, at: running.since }}
              report={illness}
            />,
          ]
        : []),
      ...(failed ? [<Failure key={stack} view={view} state="failed" of={failed} report={report} />] : []),
    ];
  });
  return cards.length > 0 ? <Section title="Failures">{cards}</Section> : null;
}

interface FailureProps {
  view: NodeStackView;
  state: string;
  of: {
    sha: string | null;
    at: number | null;
    code?: string | null | undefined;
    detail: string;
    cause?: string | null | undefined;
  };
  report: NodeReport | undefined;
}

function Failure({ view: { env_id, stack, node_id, running }, state, of, report }: FailureProps): VNode {
  // The log ends with the cause.
  const log = report?.log_tail || of.cause || report?.cause;
  return (
    <div class="card step fault">
      <div class="heading">
        <Badge state={state} />
        <h3>
          <StackLink env={env_id} stack={stack} node={node_id} />
        </h3>
        <Sha sha={of.sha} />
        {of.at !== null && (
          <Quiet>
            <Age at={of.at} />
          </Quiet>
        )}
        {state === "failed" && (
          <span class="actions quiet">
            Running now:{" "}
            {running ? (
              <span>
                <Sha sha={running.sha} /> <Badge state={running.health} />
              </span>
            ) : (
              "nothing"
            )}
          </span>
        )}
      </div>
      <Reason code={of.code} detail={of.detail} />
      {log && <LogTail label={`The log of ${stack}`} text={log} />}
    </div>
  );
}
