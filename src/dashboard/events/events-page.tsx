import type { VNode } from "preact";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Filter, Heading } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, NodeLink, Quiet, Reason, StackLink } from "../parts/text.tsx";
import { href, type PageProps } from "../place.ts";

export function EventsPage({ query: { actor, operators, env, stack, node, level, all } }: PageProps): VNode {
  const query = { actor, operators, env, stack, node, level, all };
  const live = useLive((signal) => get("/v1/events", { query: { ...query, limit: 200 }, signal }), [query], {
    keep: true,
  });
  const only = [actor ?? (operators && "operators"), env, stack, node].filter(Boolean).join(", ");
  return (
    <>
      <Heading title="Events">
        <Quiet>{only ? `Of ${only}, the newest first` : "The newest first"}</Quiet>
        <a href={href(["events"], { level, operators: only ? undefined : "true" })}>
          {only ? "Show everyone's" : "Show only operators'"}
        </a>
      </Heading>
      <search class="filters">
        <Filter name="level" label="Least level" choices={["warn", "error"]} chosen={level} all="All levels" />
      </search>
      <Answer live={live}>
        {({ events }) => (
          <Table
            header={["When", "Event", "By", "Environment", "Stack", "Node", "Detail"]}
            items={events.toReversed()}
            keyOf={({ id }) => id}
            row={({ at, level, kind, actor, env_id, stack, node_id, detail, count }) => [
              <Age at={at} />,
              <Badge state={level}>{kind}</Badge>,
              <a href={href(["events"], { ...query, actor })}>{actor}</a>,
              env_id,
              env_id && stack && <StackLink env={env_id} stack={stack} />,
              node_id && (
                <>
                  <NodeLink node={node_id} />{" "}
                  {count > 1 && <a href={href(["events"], { ...query, all: "true" })}>and {count - 1} more</a>}
                </>
              ),
              <Reason detail={detail} />,
            ]}
            none="Nothing has happened yet."
          />
        )}
      </Answer>
    </>
  );
}
