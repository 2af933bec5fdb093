// The tabs that are live streams from the stack's nodes.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { useDenial } from "../actions/button.tsx";
import { STACK, type Subject, totalOf } from "../actions/subject.ts";
import { servicesOf } from "../actions/tasks.ts";
import { onDemand } from "../parts/on-demand.tsx";
import { Empty, Filter } from "../parts/page.tsx";
import { Prose } from "../parts/text.tsx";
import { Logs } from "../streams/logs.tsx";
import type { TerminalProps } from "../streams/terminal.tsx";
import { focusOf, idsOf, type TabProps } from "./tab.ts";

const NODES_FOLLOWED = 10;

const Terminal = onDemand(async () => (await import("../streams/terminal.tsx")).Terminal);

export function NodeFilter({ subject: { nodes, node }, all }: { subject: Subject; all: string }): VNode | null {
  return nodes.length > 1 ? (
    <Filter name="node" label="Node" choices={idsOf(nodes).sort()} chosen={node} all={all} />
  ) : null;
}

function Unable({ reason }: { reason: string }): VNode {
  return (
    <Empty>
      <Prose text={reason} />
    </Empty>
  );
}

export function LogsTab({ subject, query }: TabProps): VNode {
  const { env, stack, node } = subject;
  const denial = useDenial(`GET ${STACK}/tasks/logs`);
  // Which nodes are the most troubling changes all the time, and each change would begin the log anew.
  const [first] = useState(() =>
    idsOf(focusOf({ ...subject, node: undefined }, NODES_FOLLOWED, ({ state }) => state !== "released")),
  );
  const isMany = totalOf(subject) > NODES_FOLLOWED;
  const nodes = node ? [node] : isMany ? first : idsOf(subject.nodes.filter(({ state }) => state !== "released"));
  if (denial || nodes.length === 0) return <Unable reason={denial ?? "No node has it yet."} />;
  return (
    <Logs env={env} stack={stack} nodes={nodes} service={query.service || undefined} search={query.q ?? ""}>
      <Filter name="service" label="Service" choices={servicesOf(subject)} chosen={query.service} all="Every service" />
      <NodeFilter subject={subject} all={isMany ? `The first ${NODES_FOLLOWED} nodes` : "Every node"} />
    </Logs>
  );
}

/** It opens only on a click, so that no link can begin a command. */
export function TerminalTab({ subject, query }: TabProps): VNode {
  const { env, stack } = subject;
  const denial = useDenial(`GET ${STACK}/tasks/exec`);
  const [session, setSession] = useState<Omit<TerminalProps, "onEnd"> & { id: number; hasEnded?: true }>();
  const [command, setCommand] = useState("");
  const views = subject.nodes.filter(({ online, running }) => online && running !== null);
  const node = subject.node ?? idsOf(views).sort()[0];
  const services = servicesOf({ nodes: subject.nodes.filter(({ node_id }) => node_id === node) });
  const service = query.service || services[0];
  const isOpen = session !== undefined && !session.hasEnded;
  if (!session && (denial || !node || !service))
    return <Unable reason={denial ?? "No node that is online has a container of it."} />;
  return (
    <>
      <form
        class="filters"
        onSubmit={(event) => {
          event.preventDefault();
          const words = command.split(/\s+/).filter(Boolean);
          setSession(
            isOpen || !node || !service
              ? undefined
              : { env, stack, node, service, command: words, id: performance.now() },
          );
        }}
      >
        {!isOpen && (
          <>
            <Filter name="service" label="Service" choices={services} chosen={service} />
            <Filter name="node" label="Node" choices={idsOf(views).sort()} chosen={node} />
            <input
              class="short"
              value={command}
              aria-label="Program"
              placeholder="bash, or else sh"
              autocomplete="off"
              autocapitalize="none"
              spellcheck={false}
              onInput={(event) => setCommand(event.currentTarget.value)}
            />
          </>
        )}
        <button type="submit" class={isOpen ? undefined : "primary"}>
          {isOpen ? "Close the terminal" : "Open a terminal"}
        </button>
      </form>
      {session ? (
        <Terminal key={session.id} {...session} onEnd={() => setSession({ ...session, hasEnded: true })} />
      ) : (
        <Empty>It runs inside the service's container, and is logged as an event under your name.</Empty>
      )}
    </>
  );
}
