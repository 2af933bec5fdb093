import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import type { Grid } from "../../protocol/grid.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { toneOf } from "../parts/badge.tsx";
import { Answer, Empty, Filter, Heading } from "../parts/page.tsx";
import { count, Quiet } from "../parts/text.tsx";
import { href, type PageProps, type Query, setQuery } from "../place.ts";
import { GridTable, Pager } from "./grid.tsx";
import { onKey } from "./keys.ts";

const STATES = "failed offline unknown stopped waiting pending new paused released local healthy down".split(" ");
const ALWAYS_COUNTED = ["failed", "offline", "pending", "healthy"];

export function FleetPage({ query: { env, stack, state, q, page } }: PageProps): VNode {
  const query = { env, stack, state, q };
  const live = useLive((signal) => get("/v1/fleet/grid", { query: { ...query, page }, signal }), [query, page], {
    keep: true,
  });
  useEffect(() => {
    document.addEventListener("keydown", onKey);
    return () => document.removeEventListener("keydown", onKey);
  }, []);
  return (
    <>
      <Heading title="Fleet">{live.data && <Quiet>{count(live.data.matching, "node")}</Quiet>}</Heading>
      <Answer live={live}>{(grid) => <Fleet grid={grid} query={query} />}</Answer>
    </>
  );
}

function Fleet({ grid, query }: { grid: Grid; query: Query }): VNode {
  return (
    <>
      {grid.warnings.map((warning) => (
        <p key={warning} role="alert" class="problem">
          {warning}
        </p>
      ))}
      {grid.envs.length === 0 ? (
        <NoNodes />
      ) : (
        <>
          <Tiles grid={grid} query={query} />
          <Filters grid={grid} query={query} />
          {grid.rows.length > 0 ? (
            <GridTable grid={grid} query={query} />
          ) : (
            <Empty>
              No node matches. <a href={href([])}>Clear the filters</a>
            </Empty>
          )}
          <Pager grid={grid} query={query} />
        </>
      )}
    </>
  );
}

function NoNodes(): VNode {
  return (
    <Empty>
      There are no nodes yet. Add one with <code>tugd node add NODE --env ENV</code>.
    </Empty>
  );
}

function Tiles({ grid: { node_counts, stack_counts }, query }: { grid: Grid; query: Query }): VNode {
  const tiles = STATES.map((state) => {
    const amount = node_counts[state] ?? stack_counts[state] ?? 0;
    const chosen = query.state === state;
    if (amount === 0 && !chosen && !ALWAYS_COUNTED.includes(state)) return undefined;
    return (
      <a
        key={state}
        class={`card tile ${amount > 0 ? toneOf(state) : "idle"}`}
        href={href([], { ...query, state: chosen ? undefined : state })}
        aria-current={chosen || undefined}
      >
        <strong>{amount.toLocaleString("en")}</strong>{" "}
        {`${state} ${["offline", "new"].includes(state) ? "node" : "stack"}${amount === 1 ? "" : "s"}`}
      </a>
    );
  });
  return (
    <nav class="tiles" aria-label="Filter by state">
      {tiles}
    </nav>
  );
}

function Filters({
  grid: { envs, stacks },
  query: { q = "", env, stack, state },
}: {
  grid: Grid;
  query: Query;
}): VNode {
  return (
    <search class="filters">
      <input
        type="search"
        value={q}
        maxlength={200}
        autocomplete="off"
        aria-label="Find nodes"
        placeholder="Find by name or label  ( / )"
        onInput={(event) => setQuery({ q: event.currentTarget.value })}
      />
      <Filter name="env" label="Environment" choices={envs} chosen={env} all="All environments" />
      <Filter name="stack" label="Stack" choices={stacks} chosen={stack} all="All stacks" />
      <Filter name="state" label="State" choices={STATES} chosen={state} all="All states" />
    </search>
  );
}
