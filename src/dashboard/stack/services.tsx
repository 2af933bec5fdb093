// Each service's health, as its node last told it, and its usage, which is measured when the page opens.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { formatBytes } from "../../core/text.ts";
import type { ContainerReport } from "../../protocol/checkin.ts";
import type { Top } from "../../protocol/tasks.ts";
import { ActionButton } from "../actions/button.tsx";
import { type Subject, totalOf } from "../actions/subject.ts";
import { restart } from "../actions/tasks.ts";
import { Badge } from "../parts/badge.tsx";
import { Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, Prose, Quiet } from "../parts/text.tsx";
import { useAsked } from "../streams/asked.ts";
import { focusOf, idsOf, tabHref } from "./tab.ts";

const NODES_SHOWN = 5;

function Health({ of: { state, health, exit_code }, isHeard }: { of: ContainerReport; isHeard: boolean }): VNode {
  if (!isHeard) return <Badge state="unknown" />;
  if (state === "exited")
    return <Badge state={exit_code === 0 ? "ended" : "exited"}>exited ({exit_code ?? "?"})</Badge>;
  return (
    <Badge state={state === "running" ? (health ?? "up") : state}>
      {state === "running" ? (health ?? state) : state}
    </Badge>
  );
}

export function Services({ subject }: { subject: Subject }): VNode {
  const views = focusOf(subject, NODES_SHOWN, ({ containers }) => Boolean(containers?.length));
  const heard = views.filter(({ online }) => online);
  const [round, setRound] = useState(0);
  const releases = heard.map(({ running_sha }) => running_sha).sort();
  const tops = useAsked<Top>(subject.env, idsOf(heard), { kind: "top" }, [round, releases]);
  const rows = views
    .flatMap(({ node_id: node, online, containers }) =>
      (containers ?? []).map((container) => ({ ...container, node, online })),
    )
    .sort((a, b) => a.service.localeCompare(b.service) || a.node.localeCompare(b.node));
  const times = tops.flatMap(({ at }) => at ?? []);
  const problem = tops.find((top) => top.problem)?.problem;
  return (
    <Section title="Services">
      <Table
        header={["Service", "Node", "Health", "CPU", "Memory", "Restarts", "Image", "Actions"]}
        items={rows}
        keyOf={({ node, name }) => `${node} ${name}`}
        row={(one) => {
          const { node, name, service, image, online } = one;
          const usage = tops.find((top) => top.node === node)?.result?.containers.find((each) => each.name === name);
          const { cpu_percent = null, memory_bytes = null } = usage ?? {};
          return [
            <b class="name" title={name}>
              {service || name}
            </b>,
            <span class="name">{node}</span>,
            <Health of={one} isHeard={online} />,
            cpu_percent === null ? null : `${Math.round(cpu_percent)}%`,
            memory_bytes === null ? null : formatBytes(memory_bytes),
            usage?.restarts,
            image && <code>{image}</code>,
            service && (
              <span class="chips row-actions">
                <a href={tabHref(subject, "logs", { node, service })}>Logs</a>
                <a href={tabHref(subject, "terminal", { node, service })}>Terminal</a>
                <ActionButton action={restart({ ...subject, node }, service)} inRow />
              </span>
            ),
          ];
        }}
        none="No node has told of a container."
      />
      {heard.length > 0 && (
        <p class="note">
          <Quiet>
            {!subject.node && totalOf(subject) > NODES_SHOWN && `Of the first ${views.length} nodes. `}
            {times.length > 0 ? (
              <>
                Usage was measured <Age at={Math.min(...times)} />.{" "}
              </>
            ) : (
              !problem && "Measuring usage… "
            )}
            {problem && <Prose text={`${problem} `} />}
          </Quiet>
          <button type="button" class="small" onClick={() => setRound(round + 1)}>
            Measure again
          </button>
        </p>
      )}
    </Section>
  );
}
