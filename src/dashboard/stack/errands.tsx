// How the restarts, snapshots and backups of the last day ended, for whoever left the page before they had.
import type { VNode } from "preact";
import type { EventView } from "../../protocol/fleet.ts";
import type { Subject } from "../actions/subject.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, Reason } from "../parts/text.tsx";

const EVERY_MS = 5000;
const SHOWN = 5;
const DAY_MS = 86_400_000;

/** The newest first. */
export function useErrands({ env, stack, node }: Subject): EventView[] {
  const query = { env, stack, node, kinds: "task.done,task.failed", all: "true", limit: SHOWN } as const;
  const { data } = useLive((signal) => get("/v1/events", { query, signal }), [query], {
    everyMs: EVERY_MS,
    aside: true,
  });
  return data?.events.filter(({ at }) => at > data.now - DAY_MS).reverse() ?? [];
}

export function Errands({ events }: { events: readonly EventView[] }): VNode | null {
  if (events.length === 0) return null;
  return (
    <Section title="Latest actions">
      <Table
        header={["Node", "Result", "Ended", "By", "Detail"]}
        items={events}
        keyOf={({ id }) => `${id}`}
        row={({ node_id, kind, at, actor, detail }) => [
          <span class="name">{node_id}</span>,
          kind === "task.done" ? <Badge state="done" /> : <Badge state="warn">unsuccessful</Badge>,
          <Age at={at} />,
          <span class="name">{actor}</span>,
          <Reason detail={detail} />,
        ]}
      />
    </Section>
  );
}
