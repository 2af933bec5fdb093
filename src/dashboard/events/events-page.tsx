import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import type { EventView } from "../../protocol/fleet.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Filter, Heading } from "../parts/page.tsx";
import { PageLink, Pager } from "../parts/pager.tsx";
import { Table } from "../parts/table.tsx";
import { Age, NodeLink, Quiet, Reason, StackLink } from "../parts/text.tsx";
import { href, type PageProps, type Query, setQuery } from "../place.ts";

const PER_PAGE = 100;

export function EventsPage({ query: { actor, operators, env, stack, node, level, all, before } }: PageProps): VNode {
  const query = { actor, operators, env, stack, node, level, all };
  const live = useLive(
    (signal) => get("/v1/events", { query: { ...query, before, limit: PER_PAGE }, signal }),
    [query, before],
    { keep: true },
  );
  const isFiltered = Object.values(query).some(Boolean);
  return (
    <>
      <Heading title="Events">
        <Quiet>The newest first</Quiet>
        {isFiltered && <a href={href(["events"])}>Clear the filters</a>}
      </Heading>
      <Filters query={query} />
      <Answer live={live}>
        {({ events }) => (
          <div data-paged>
            <Table
              header={["When", "Event", "By", "Environment", "Stack", "Node", "Detail"]}
              items={events.toReversed()}
              keyOf={({ id }) => id}
              row={(event) => eventRow(event, query)}
              none={
                before ? "There are no older events." : isFiltered ? "No event matches." : "Nothing has happened yet."
              }
            />
            <Pager>
              {before && <PageLink to={{ before: undefined }}>Newest</PageLink>}
              {events.length === PER_PAGE && (
                <PageLink to={{ before: Math.min(...events.map(({ id }) => id)) }}>Older</PageLink>
              )}
            </Pager>
          </div>
        )}
      </Answer>
    </>
  );
}

function Filters({ query }: { query: Query }): VNode {
  const envs = useLive((signal) => get("/v1/envs", { signal }), [], { everyMs: 60_000, aside: true });
  const tick = (name: string, label: string): VNode => (
    <label class="tick">
      <input
        type="checkbox"
        checked={Boolean(query[name])}
        onInput={(event) => setQuery({ [name]: event.currentTarget.checked ? "true" : undefined })}
      />
      {label}
    </label>
  );
  return (
    <search class="filters">
      <NameFilter name="stack" label="Stack" chosen={query.stack} />
      <NameFilter name="node" label="Node" chosen={query.node} />
      <NameFilter name="actor" label="By" chosen={query.actor} />
      <Filter
        name="env"
        label="Environment"
        choices={envs.data?.envs.map(({ env_id }) => env_id) ?? []}
        chosen={query.env}
        all="All environments"
      />
      <Filter name="level" label="Least level" choices={["warn", "error"]} chosen={query.level} all="All levels" />
      {tick("operators", "Only operators")}
      {tick("all", "Each node apart")}
    </search>
  );
}

/** A whole name, so it takes effect on Enter or on leaving the field. */
function NameFilter({ name, label, chosen = "" }: { name: string; label: string; chosen: string | undefined }): VNode {
  const [typed, setTyped] = useState<string>();
  return (
    <input
      class="short"
      value={typed ?? chosen}
      aria-label={label}
      placeholder={label}
      autocapitalize="none"
      spellcheck={false}
      onInput={(event) => setTyped(event.currentTarget.value)}
      onChange={(event) => {
        setQuery({ [name]: event.currentTarget.value.trim() });
        setTyped(undefined);
      }}
    />
  );
}

function eventRow(
  { at, level, kind, actor, env_id, stack, node_id, detail, count }: EventView,
  query: Query,
): ComponentChildren[] {
  return [
    <Age at={at} />,
    <Badge state={level}>{kind}</Badge>,
    <a class="plain" href={href(["events"], { ...query, actor })}>
      {actor}
    </a>,
    env_id,
    env_id && stack && <StackLink env={env_id} stack={stack} />,
    node_id && (
      <>
        <NodeLink node={node_id} />{" "}
        {count > 1 && <a href={href(["events"], { ...query, all: "true" })}>and {count - 1} more</a>}
      </>
    ),
    <Reason detail={detail} />,
  ];
}
