// Each stack in one line, as `tugd stack list` has it.
import type { ComponentChildren, VNode } from "preact";
import { shortSha } from "../../core/text.ts";
import { commitLine, shortCommit } from "../../protocol/commit-text.ts";
import type { StackSummary } from "../../protocol/fleet.ts";
import type { Grid } from "../../protocol/grid.ts";
import { Badge } from "../parts/badge.tsx";
import { Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, count, Prose, Quiet, Sha, StackLink } from "../parts/text.tsx";
import { href, place, type Query, setQuery } from "../place.ts";

const MORE_AT_ONCE = 50;

export function Stacks({ grid: { summaries, summaries_matching, envs }, query }: { grid: Grid; query: Query }): VNode {
  const hasBackups = summaries.some(({ backup }) => backup);
  const more = Math.min(MORE_AT_ONCE, summaries_matching - summaries.length);
  const row = (summary: StackSummary): ComponentChildren[] => [
    <span class="name">
      <StackLink env={summary.env_id} stack={summary.stack} />{" "}
      {envs.length > 1 && <small class="quiet">{summary.env_id}</small>}
    </span>,
    <State summary={summary} />,
    <Nodes summary={summary} query={query} />,
    <Runs summary={summary} />,
    ...(hasBackups ? [summary.backup && <Age at={summary.backup.good_at} />] : []),
    summary.notes.map(({ node_id, nodes, text }) => (
      <div key={node_id} class="prose">
        <a href={href(["stacks", summary.env_id, summary.stack], { node: node_id })}>{node_id}</a>
        {nodes > 1 && ` and ${nodes - 1} more`}: <Prose text={text} />
      </div>
    )),
  ];
  return (
    <Section title="Stacks">
      <Table
        header={["Stack", "State", "Nodes", "Runs", ...(hasBackups ? ["Backup"] : []), "Detail"]}
        items={summaries}
        keyOf={({ env_id, stack }) => `${env_id}/${stack}`}
        row={row}
        whole
      />
      {more > 0 && (
        <div class="pager">
          <button
            type="button"
            onClick={() => setQuery({ summaries: `${summaries.length + more}`, page: place.get().query.page })}
          >
            Show {count(more, "more stack")}
          </button>
        </div>
      )}
    </Section>
  );
}

function State({ summary: { state, rollout, frozen, trouble } }: { summary: StackSummary }): VNode {
  return (
    <span class="chips">
      {state ? <Badge state={state} /> : <Badge state="none">on no node</Badge>}
      {rollout && <Badge state={rollout.state}>rollout {rollout.state}</Badge>}
      {trouble && state === "healthy" && !rollout && <Badge state="warn">needs a look</Badge>}
      {frozen && <Badge state="frozen" />}
    </span>
  );
}

function Nodes({ summary: { env_id, stack, states }, query }: { summary: StackSummary; query: Query }): VNode | null {
  const words = Object.entries(states).map(([state, nodes]) => `${nodes.toLocaleString("en")} ${state}`);
  return words.length > 0 ? (
    <a class="plain" href={href([], { ...query, env: env_id, stack })}>
      {words.join(", ")}
    </a>
  ) : null;
}

function Runs({ summary: { running_shas, commit } }: { summary: StackSummary }): VNode {
  const [first, ...others] = running_shas;
  if (!first) return <Quiet>nothing</Quiet>;
  const rest = others.length > 0 && <div class="quiet commit">and {count(others.length, "other release")}</div>;
  if (!commit)
    return (
      <>
        <Sha sha={first} />
        {rest}
      </>
    );
  return (
    <>
      <span class="subject" title={`${commitLine(commit)}, as the bundle ${shortSha(first)}`}>
        <code>{shortCommit(commit)}</code> {commit.subject}
      </span>
      {rest}
    </>
  );
}
