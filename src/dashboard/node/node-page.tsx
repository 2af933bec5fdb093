import type { VNode } from "preact";
import { formatBytes } from "../../core/text.ts";
import type { ContainerReport } from "../../protocol/checkin.ts";
import type { NodeDetail, NodeView } from "../../protocol/fleet.ts";
import { containersOf } from "../../protocol/standing.ts";
import { UsageCharts } from "../charts/usage.tsx";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { useLimits } from "../parts/limits.tsx";
import { Answer, Facts, Heading, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, labelsOf, Quiet, StackLink } from "../parts/text.tsx";
import { href, type PageProps, type Query } from "../place.ts";
import { Failures } from "./failures.tsx";
import { Reports } from "./reports.tsx";
import { STANDING, standing } from "./standing.tsx";

const SILENCE: Partial<Record<NodeView["state"], string>> = {
  offline: "What runs there now is unknown. The rest is what it last reported.",
  revoked: "The hub no longer hears from it. The rest is what it last ran, which may still be running.",
  new: "It has not enrolled yet.",
};

export function NodePage({ params: [id = ""], query }: PageProps): VNode {
  const live = useLive(
    (signal) => get("/v1/nodes/:node", { params: { node: id }, query: { logs: "failures" }, signal }),
    [id],
  );
  const node = live.data?.node;
  return (
    <>
      <Heading title={id}>
        {node && <Badge state={node.state} />}
        {node && SILENCE[node.state] && <Quiet>{SILENCE[node.state]}</Quiet>}
        {node && <a href={href(["events"], { node: id })}>Events</a>}
      </Heading>
      <Answer live={live}>{(detail) => <Node detail={detail} query={query} />}</Answer>
    </>
  );
}

function Node({ detail, query }: { detail: NodeDetail; query: Query }): VNode {
  const { node, stacks } = detail;
  const limits = useLimits();
  return (
    <>
      <Failures stacks={stacks} reports={detail.reports} />
      <Section title="Stacks">
        <Table
          header={["Stack", ...STANDING]}
          items={stacks}
          keyOf={({ stack }) => stack}
          row={(view) => [<StackLink env={node.env_id} stack={view.stack} node={node.node_id} />, ...standing(view)]}
          none={
            limits
              ? "It has no stacks within your limits."
              : node.state === "revoked"
                ? "It ran nothing when it was last heard."
                : "It has no stacks."
          }
        />
      </Section>
      <Section title="Host">
        <NodeFacts node={node} />
      </Section>
      <Section title="Usage">
        <UsageCharts node={node.node_id} />
      </Section>
      <Section title="Containers">
        <Table
          header={["Name", "Stack", "Service", "Image", "State"]}
          items={containersOf(detail)}
          row={(each) => [
            each.name,
            each.stack,
            each.service,
            <code>{each.image}</code>,
            <ContainerState container={each} />,
          ]}
          none="It has reported no containers."
        />
      </Section>
      <Reports detail={detail} stack={query.stack} />
    </>
  );
}

function NodeFacts({
  node: { env_id, seen_at, agent_version, behind, labels, host },
}: Pick<NodeDetail, "node">): VNode {
  const facts = {
    Environment: env_id,
    "Last check-in": <Age at={seen_at} />,
    Labels: labelsOf(labels),
    "Host name": host.hostname,
    System: host.os,
    Kernel: host.kernel,
    Agent: behind ? `${agent_version} (behind the hub)` : agent_version,
    Docker: host.docker_version,
    Compose: host.compose_version,
    "Free disk": typeof host.free_bytes === "number" && formatBytes(host.free_bytes),
    Site: host.site,
    Transport: host.transport,
    "Laptop mode": host.laptop_mode && "on",
  };
  return <Facts of={facts} />;
}

function ContainerState({ container: { state, health, exit_code } }: { container: ContainerReport }): VNode {
  if (state === "running") return health ? <Badge state={health} /> : <Badge state="up">{state}</Badge>;
  if (state !== "exited") return <Badge state={state} />;
  return <Badge state={exit_code ? "failed" : "finished"}>exited {exit_code}</Badge>;
}
