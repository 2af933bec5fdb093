import type { ComponentChildren, VNode } from "preact";
import type { PlacementStatus, PlacementWork } from "../../protocol/placement/authority.ts";
import type { Plan } from "../../protocol/placement/plan.ts";
import { get } from "../data/api.ts";
import { type Live, useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Empty, Filter, Heading, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, count, NodeLink, Quiet, Reason, StackLink } from "../parts/text.tsx";
import type { PageProps } from "../place.ts";

/** Each look for violations asks the plan's nodes, and waits for those that are slow. */
const INSPECTING = { everyMs: 10_000, patienceMs: 20_000, aside: true };

export function PlanPage({ query }: PageProps): VNode {
  const live = useLive((signal) => get("/v1/envs", { signal }), [], { everyMs: 10_000 });
  const envs = live.data?.envs ?? [];
  const env = query.env ?? (envs.find(({ nodes }) => nodes > 0) ?? envs[0])?.env_id ?? "default";
  return (
    <>
      <Heading title="Plan" tab={`Plan of ${env}`}>
        <Quiet>Which node may run which placed stack</Quiet>
      </Heading>
      <Answer live={live}>
        {() => (
          <>
            <search class="filters">
              <Filter name="env" label="Environment" choices={envs.map(({ env_id }) => env_id)} chosen={env} />
            </search>
            <EnvPlan env={env} />
          </>
        )}
      </Answer>
    </>
  );
}

function EnvPlan({ env }: { env: string }): VNode {
  const params = { env };
  const live = useLive(
    (signal) =>
      Promise.all([
        get("/envs/:env/deployments", { params, signal }),
        get("/envs/:env/deployments/work", { params, signal }),
      ]),
    [env],
  );
  return <Answer live={live}>{([{ plan }, work]) => <Placement env={env} plan={plan} work={work} />}</Answer>;
}

function Placement({ env, plan, work }: { env: string; plan: Plan; work: PlacementWork }): VNode {
  const inspection = useLive(
    (signal) => get("/envs/:env/deployments/status", { params: { env }, signal }),
    [env, plan.revision],
    INSPECTING,
  );
  const routes = inspection.stale ? [] : (inspection.data?.routes ?? []);
  return (
    <>
      <Section title="Violations">
        <Violations env={env} inspection={inspection} />
      </Section>
      <Section title="Placed stacks">
        <Table
          header={["Stack", "Mode", "State", "Nodes"]}
          items={Object.entries(plan.deployments)}
          row={([stack, { mode, state, instances }]) => [
            <StackLink env={env} stack={stack} />,
            mode,
            state,
            <div class="chips">
              {instances.map(({ node }) => (
                <NodeLink key={node} node={node} />
              ))}
            </div>,
          ]}
          none="No stack is placed."
        />
        <p class="quiet note">{`Revision ${plan.revision}, with ${count(Object.keys(plan.nodes).length, "node")}.`}</p>
      </Section>
      <Section title="Reservations">
        <Table
          header={["Stack", "Node", "Revision", "Granted"]}
          items={work.reservations}
          row={({ service, node, revision, at }) => [
            <StackLink env={env} stack={service} />,
            <NodeLink node={node} />,
            revision,
            at && <Age at={at} />,
          ]}
          none="No node holds a reservation."
        />
      </Section>
      <UnderWay env={env} work={work} />
      {routes.length > 0 && (
        <Section title="Routes">
          <Table
            header={["Stack", "Role", "Selected", "Passed over"]}
            items={routes}
            row={({ service, role, selected_node, instances }) => [
              service,
              role,
              selected_node ? <NodeLink node={selected_node} /> : <Badge state="failed">none</Badge>,
              instances.map(({ node, problem }) => problem && <Reason key={node} detail={`${node}: ${problem}`} />),
            ]}
          />
        </Section>
      )}
    </>
  );
}

function Violations({ env, inspection }: { env: string; inspection: Live<PlacementStatus> }): VNode {
  const { data, at, stale, problem } = inspection;
  if (!data) return <Empty>{problem ?? "Asking the nodes…"}</Empty>;
  return (
    <div class={stale ? "stale" : undefined}>
      <Table
        header={["Stack", "Node", "Detail"]}
        items={data.violations}
        row={({ service, node, detail }) => [
          <>
            <Badge state="violation" /> <StackLink env={env} stack={service} />
          </>,
          <NodeLink node={node} />,
          <Reason detail={detail} />,
        ]}
        none={stale ? "Unknown: the last answer is old." : "Nothing runs against the plan."}
      />
      <p class="quiet note">
        The nodes were asked <Age at={at} />. {problem}
      </p>
    </div>
  );
}

function UnderWay({
  env,
  work: { moves, fenced, unpinned, unlisted },
}: {
  env: string;
  work: PlacementWork;
}): VNode | null {
  const rows: [state: string, node: string, detail: ComponentChildren][] = [];
  for (const { service, to, phase, detail } of moves) {
    rows.push([phase, to, [<StackLink env={env} stack={service} />, <Reason detail={`Moving here. ${detail}`} />]]);
  }
  for (const { node, reason } of fenced) rows.push(["fenced", node, <Reason detail={reason} />]);
  for (const { service, node } of unpinned) rows.push(["waiting", node, `Its engine may still revive ${service}.`]);
  for (const node of unlisted) rows.push(["unlisted", node, "It is listed once it has enrolled and answers."]);
  if (rows.length === 0) return null;
  return (
    <Section title="Moves and fences">
      <Table
        header={["State", "Node", "Detail"]}
        items={rows}
        row={([state, node, detail]) => [<Badge state={state} />, <NodeLink node={node} />, detail]}
      />
    </Section>
  );
}
