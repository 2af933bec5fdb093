import type { ComponentChildren, VNode } from "preact";
import type { History } from "../../protocol/fleet.ts";
import { get, unlessFound } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Failures } from "../node/failures.tsx";
import { STANDING, standing } from "../node/standing.tsx";
import { Badge } from "../parts/badge.tsx";
import { Answer, Heading, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, CommitText, NodeLink, Quiet, Reason, Sha } from "../parts/text.tsx";
import { href, type PageProps } from "../place.ts";
import { RolloutTable } from "../rollouts/rollouts-page.tsx";

export function StackPage({ params: [env = "", stack = ""], query: { node } }: PageProps): VNode {
  const live = useLive(
    (signal) =>
      Promise.all([
        get("/v1/fleet/grid", { query: { env, stack }, signal }),
        get("/v1/envs/:env/stacks/:stack/history", { params: { env, stack }, signal }).catch(
          unlessFound({ changes: [] }),
        ),
        get("/v1/rollouts", { query: { env, stack, limit: 5 }, signal }),
        node ? get("/v1/nodes/:node", { params: { node }, signal }) : undefined,
      ]),
    [env, stack, node],
  );
  return (
    <>
      <Heading title={stack} tab={`${stack} in ${env}`}>
        <Quiet>in {env}</Quiet>
        {Object.entries(live.data?.[0].stack_counts ?? {}).map(([state, nodes]) => (
          <a key={state} href={href([], { env, stack, state })}>
            <Badge state={state}>{`${nodes.toLocaleString("en")} ${state}`}</Badge>
          </a>
        ))}
      </Heading>
      <Answer live={live}>
        {([, { changes }, { rollouts }, detail]) => (
          <>
            {detail && (
              <Failures stacks={detail.stacks.filter((view) => view.stack === stack)} reports={detail.reports} />
            )}
            {detail && (
              <Section title={`On ${node}`}>
                <Table
                  header={["Node", ...STANDING]}
                  items={detail.stacks.filter((view) => view.stack === stack)}
                  row={(view) => [<NodeLink node={view.node_id} />, ...standing(view)]}
                  none="That node does not have it."
                />
              </Section>
            )}
            <Section title="History">
              <Table
                header={["Generation", "Change", "Bundle", "By", "When", "Nodes", "Outcome"]}
                items={changes}
                row={changeRow}
                none="It was never published through the hub."
              />
            </Section>
            {rollouts.length > 0 && (
              <Section title="Rollouts">
                <RolloutTable rollouts={rollouts} />
              </Section>
            )}
          </>
        )}
      </Answer>
    </>
  );
}

function changeRow(change: History["changes"][number]): ComponentChildren[] {
  const { succeeded, failed, failures, rollout_id, back } = change;
  return [
    change.generation,
    <>
      {change.kind}{" "}
      {rollout_id && (
        <a href={href(["rollouts", rollout_id])}>
          <Badge state={change.outcome ?? "running"} />
        </a>
      )}
    </>,
    <>
      <Sha sha={change.sha} />
      <CommitText commit={change.commit} />
    </>,
    change.actor,
    <Age at={change.at} />,
    change.node_count,
    <>
      {failed > 0 && <Badge state="failed">{failed} failed</Badge>}{" "}
      {succeeded > 0 && <Badge state="done">{succeeded} succeeded</Badge>}
      {failed + succeeded === 0 && <Quiet>no answers</Quiet>}{" "}
      {back && <Quiet>{`${back.succeeded} of ${back.node_count} back`}</Quiet>}
      {failures.map(({ node_id, code, detail }) => (
        <div key={node_id} class="failure">
          <NodeLink node={node_id} />
          <Reason code={code} detail={detail} />
        </div>
      ))}
    </>,
  ];
}
