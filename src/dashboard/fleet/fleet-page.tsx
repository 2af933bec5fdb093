import "./fleet.css";
import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import type { Grid } from "../../protocol/grid.ts";
import { AddNodeButton } from "../actions/add-node.tsx";
import { Welcome } from "../actions/welcome.tsx";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { toneOf } from "../parts/badge.tsx";
import { useLimits } from "../parts/limits.tsx";
import { Answer, Empty, Filter, Heading, Section } from "../parts/page.tsx";
import { count, Quiet } from "../parts/text.tsx";
import { href, type PageProps, type Query, setQuery } from "../place.ts";
import { focusFirstRow } from "../position.ts";
import { GridTable } from "./grid.tsx";
import { onKey } from "./keys.ts";
import { Notices, WaitingHosts } from "./notices.tsx";
import { Stacks } from "./stacks.tsx";

const STATES = "failed offline unknown stopped waiting pending new paused released local healthy down".split(" ");
const ALWAYS_COUNTED = ["failed", "offline", "healthy"];

type Props = { grid: Grid; query: Query };

export function FleetPage({ query: { env, stack, state, q, page, summaries } }: PageProps): VNode {
  const query = { env, stack, state, q };
  const whole = { ...query, page, summaries };
  const live = useLive((signal) => get("/v1/fleet/grid", { query: whole, signal }), [whole], { keep: true });
  useEffect(() => {
    document.addEventListener("keydown", onKey);
    return () => document.removeEventListener("keydown", onKey);
  }, []);
  const { data } = live;
  const limits = useLimits();
  return (
    <>
      <Heading title="Fleet" actions={data && (limits || !isNew(data)) && <AddNodeButton env={env} />}>
        {data && <Quiet>{`${count(data.summaries_matching, "stack")} on ${count(data.matching, "node")}`}</Quiet>}
        {!data && live.problem && Object.values(whole).some(Boolean) && <a href={href([])}>Clear the filters</a>}
      </Heading>
      <WaitingHosts env={env} />
      <Answer live={live}>
        {(grid) => (
          <>
            <Notices grid={grid} />
            {isNew(grid) && <Beginning grid={grid} />}
            {grid.node_count > 0 && <Fleet grid={grid} query={query} pending={live.pending} />}
          </>
        )}
      </Answer>
    </>
  );
}

function Fleet({ grid, query, pending }: Props & { pending: boolean }): VNode {
  return (
    <>
      <Tiles grid={grid} query={query} />
      <Filters grid={grid} query={query} pending={pending} />
      {grid.summaries_matching > 0 && <Stacks grid={grid} query={query} />}
      <Section title="Nodes">
        {grid.rows.length > 0 ? (
          <GridTable grid={grid} query={query} />
        ) : (
          <Empty>
            {query.state === "trouble" ? "No node is in trouble." : "No node matches."}{" "}
            <a href={href([])}>Clear the filters</a>
          </Empty>
        )}
      </Section>
    </>
  );
}

function isNew({ node_count, stacks }: Grid): boolean {
  return node_count === 0 || stacks.length === 0;
}

function Beginning({ grid }: { grid: Grid }): VNode | null {
  if (!useLimits()) return <Welcome grid={grid} />;
  return grid.node_count === 0 ? <Empty>No node is within your limits.</Empty> : null;
}

function Tiles({ grid: { node_counts, stack_counts, trouble }, query }: Props): VNode {
  const tile = (state: string, amount: number, label: string, tone: string): VNode => (
    <a
      key={state}
      class={`card tile ${amount > 0 ? tone : "idle"}`}
      href={href([], { ...query, state: query.state === state ? undefined : state })}
      aria-current={query.state === state || undefined}
    >
      <strong>{amount.toLocaleString("en")}</strong> {label}
    </a>
  );
  const noun = (name: string, amount: number): string => (amount === 1 ? name : `${name}s`);
  // After a halt, a stack is in trouble although none of its nodes is.
  const [troubled, what] =
    trouble.nodes > 0 || trouble.stacks === 0 ? [trouble.nodes, "node"] : [trouble.stacks, "stack"];
  return (
    <nav class="tiles" aria-label="Filter by state">
      {tile("trouble", troubled, `${noun(what, troubled)} in trouble`, "bad")}
      {STATES.map((state) => {
        const amount = node_counts[state] ?? stack_counts[state] ?? 0;
        const label = ["offline", "new"].includes(state) ? `${state} ${noun("node", amount)}` : state;
        return (
          (amount > 0 || query.state === state || ALWAYS_COUNTED.includes(state)) &&
          tile(state, amount, label, toneOf(state))
        );
      })}
    </nav>
  );
}

function Filters({
  grid: { envs, stacks },
  query: { q = "", env, stack, state },
  pending,
}: Props & { pending: boolean }): VNode {
  // Enter may come before the rows that answer what was typed.
  const [isEntered, setEntered] = useState(false);
  useLayoutEffect(() => {
    if (!isEntered || pending) return;
    focusFirstRow();
    setEntered(false);
  }, [isEntered, pending]);
  return (
    <search class="filters">
      <input
        type="search"
        value={q}
        maxlength={200}
        autocomplete="off"
        autocapitalize="none"
        spellcheck={false}
        aria-label="Find nodes"
        placeholder="Find nodes by name or label  ( / )"
        onInput={(event) => setQuery({ q: event.currentTarget.value })}
        onKeyDown={(event) => setEntered(event.key === "Enter")}
      />
      {(envs.length > 1 || env) && (
        <Filter name="env" label="Environment" choices={envs} chosen={env} all="All environments" />
      )}
      <Filter name="stack" label="Stack" choices={stacks} chosen={stack} all="All stacks" />
      <Filter name="state" label="State" choices={["trouble", ...STATES]} chosen={state} all="All states" />
    </search>
  );
}
