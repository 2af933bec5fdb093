import type { VNode } from "preact";
import type { ContainerReport } from "../../protocol/checkin.ts";
import type { NodeDetail } from "../../protocol/fleet.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Facts, Heading, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, labelsOf, Quiet, StackLink } from "../parts/text.tsx";
import type { PageProps } from "../place.ts";
import { Reports } from "./reports.tsx";
import { STANDING, standing } from "./standing.tsx";

export function NodePage({ params: [id = ""] }: PageProps): VNode {
  const live = useLive((signal) => get("/v1/nodes/:node", { params: { node: id }, signal }), [id]);
  const node = live.data?.node;
  return (
    <>
      <Heading title={id}>
        {node && <Badge state={node.state} />}
        {node?.state === "offline" && <Quiet>What runs there now is unknown. The rest is what it last reported.</Quiet>}
      </Heading>
      <Answer live={live}>{(detail) => <Node detail={detail} />}</Answer>
    </>
  );
}

function Node({ detail }: { detail: NodeDetail }): VNode {
  const { node, stacks } = detail;
  const containers = stacks.flatMap(({ stack, containers }) => (containers ?? []).map((each) => ({ ...each, stack })));
  return (
    <>
      <NodeFacts node={node} />
      <Section title="Stacks">
        <Table
          header={["Stack", ...STANDING]}
          items={stacks}
          keyOf={({ stack }) => stack}
          row={(view) => [<StackLink env={node.env_id} stack={view.stack} node={node.node_id} />, ...standing(view)]}
          none="It has no stacks."
        />
      </Section>
      <Section title="Containers">
        <Table
          header={["Name", "Stack", "Service", "Image", "State"]}
          items={containers}
          row={(each) => [
            each.name,
            each.stack,
            each.service,
            <code>{each.image}</code>,
            node.state === "online" ? <ContainerState container={each} /> : <Badge state="unknown" />,
          ]}
          none="It has reported no containers."
        />
      </Section>
      <Section title="Last reports">
        <Reports reports={detail.reports} />
      </Section>
    </>
  );
}

function NodeFacts({ node: { env_id, seen_at, agent_version, labels, host } }: Pick<NodeDetail, "node">): VNode {
  const facts = {
    Environment: env_id,
    "Last check-in": <Age at={seen_at} />,
    Labels: labelsOf(labels),
    "Host name": host.hostname,
    System: host.os,
    Kernel: host.kernel,
    Agent: agent_version,
    Docker: host.docker_version,
    Compose: host.compose_version,
    "Free disk": typeof host.free_bytes === "number" && `${(host.free_bytes / 2 ** 30).toFixed(1)} GiB`,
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
